# A stand-in for NVIDIA's driver and NVML, for any program that has this folder in LD_LIBRARY_PATH.
set(folder ${PROJECT_BINARY_DIR}/test_driver)

add_executable(test_gpu test_gpu.cc)
target_link_libraries(test_gpu PRIVATE hone_cuda_emulation hone_host)
set_target_properties(test_gpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
_hone_configure(test_gpu -O0)

function(hone_stand_in target name)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE absl::statusor absl::strings absl::synchronization)
  target_compile_options(${target} PRIVATE -fvisibility=hidden -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
                                             LIBRARY_OUTPUT_DIRECTORY ${folder})
  _hone_configure(${target} -O0)
endfunction()

hone_stand_in(hone_test_nvml nvidia-ml nvml.cc)
hone_stand_in(hone_test_driver cuda calls.cc memory_calls.cc state.cc
              ${PROJECT_SOURCE_DIR}/common/host/channel.cc
              ${PROJECT_SOURCE_DIR}/common/host/child_process.cc)
target_compile_definitions(hone_test_driver PRIVATE HONE_TEST_GPU="$<TARGET_FILE:test_gpu>")
add_dependencies(hone_test_driver test_gpu hone_test_nvml)
