hone_library(hone_llvm HOT
  SOURCES casts.cc machine.cc math.cc operations.cc periodic.cc real.cc step_pointers.cc
  DEPS hone_base hone_workload hone_llvm_libraries absl::statusor absl::strings)

hone_library(hone_cpu
  SOURCES accumulators.cc emit.cc frame.cc pieces.cc tasks.cc vectors.cc
  DEPS hone_llvm hone_tile)
