hone_library(hone_llvm HOT
  SOURCES casts.cc machine.cc math.cc operations.cc
  DEPS hone_base hone_workload hone_llvm_libraries absl::statusor absl::strings)
