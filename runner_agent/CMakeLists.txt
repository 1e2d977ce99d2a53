find_package(CLI11 REQUIRED)
# UBSan's check of virtual calls opens a pipe, which the sandbox forbids.
add_compile_options(-fno-sanitize=vptr)

hone_library(hone_runner_sandbox
             SOURCES device/failure.cc device/host_resources.cc
                     sandbox/child.cc sandbox/fault.cc sandbox/parent.cc
             DEPS hone_host hone_rewrite hone_target hone_workload)
hone_library(hone_runner_devices
             SOURCES cpu/confinement.cc cpu/cpu_backend.cc cpu/cpu_device.cc cpu/limits.cc
                     cpu/lost_time.cc
                     cuda/cuda_backend.cc cuda/cuda_device.cc cuda/graph_timer.cc
                     cuda/guarded_memory.cc cuda/nvml.cc cuda/session.cc
             DEPS hone_runner_sandbox hone_cuda_driver hone_runtime hone_syscall_filter
                  ${CMAKE_DL_LIBS})
hone_library(hone_runner
             SOURCES evaluator.cc runner.cc sandbox_main.cc whole_model.cc
                     check/baseline_output.cc check/output_checker.cc check/range_checker.cc
                     check/reference_output.cc check/shaping.cc check/test_data.cc
                     check/variant_checker.cc timing/sequential_test.cc timing/timer.cc
             DEPS hone_runner_devices hone_reference)
# ASan would read /proc on the way out of a signal handler.
set_source_files_properties(cpu/confinement.cc sandbox/fault.cc
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=address)
# Every element of every trial's output goes through these loops, which need the vectoriser.
set_source_files_properties(check/baseline_output.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
# These loops measure the CPU's peak rates, so every type of build must optimise them alike.
set_source_files_properties(cpu/limits.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

hone_program(hone-runner SOURCES main.cc service.cc DEPS hone_runner hone_rpc CLI11::CLI11)
# Neither file has any work of its own, and both take twice as long to compile with optimisation.
set_source_files_properties(main.cc service.cc PROPERTIES COMPILE_OPTIONS -O0)
