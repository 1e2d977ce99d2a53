hone_library(hone_test_workloads SOURCES random_workload.cc DEPS hone_workload)

hone_library(hone_cuda_emulation HOT
             SOURCES cuda_accesses.cc cuda_block.cc cuda_emulation.cc cuda_machine_code.cc cuda_warp.cc
             DEPS hone_base absl::cleanup absl::str_format ${CMAKE_DL_LIBS})
target_compile_definitions(hone_cuda_emulation PRIVATE HONE_HOST_CXX="${CMAKE_CXX_COMPILER}"
                           HONE_STAND_INS="${CMAKE_CURRENT_SOURCE_DIR}")

hone_add_subdirectories()
# A fiber that faults is abandoned, and would leave its stack poisoned for the next.
target_compile_options(hone_cuda_emulation PRIVATE -fno-sanitize=address)
