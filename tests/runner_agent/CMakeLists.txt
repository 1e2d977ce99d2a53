# The faults are planted on purpose, so no sanitiser or optimiser may get at them first.
add_library(hone_planted_kernels MODULE planted_kernels.c)
target_compile_options(hone_planted_kernels PRIVATE -O0 -ffp-contract=off -fno-sanitize=all)
target_link_libraries(hone_planted_kernels PRIVATE m)

hone_test(runner_test SOURCES gpu_runner_test.cc rules_test.cc runner_test.cc timer_test.cc
          DEPS hone_planted_faults hone_runner)
add_dependencies(runner_test hone_planted_kernels hone_test_driver)
target_compile_definitions(runner_test PRIVATE
                           PLANTED_KERNELS="$<TARGET_FILE:hone_planted_kernels>"
                           HONE_TEST_DRIVER="$<TARGET_FILE:hone_test_driver>")
