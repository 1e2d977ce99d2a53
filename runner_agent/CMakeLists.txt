find_package(CLI11 REQUIRED)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

hone_library(hone_runner
             SOURCES failure.cc runner.cc unchecked.cc workbench.cc
                     check/examiner.cc check/expectation.cc check/test_data.cc
                     cpu/confinement.cc cpu/cpu_backend.cc cpu/cpu_device.cc cpu/lost_time.cc host_resources.cc
                     cpu/limits.cc
                     cuda/cuda_backend.cc cuda/cuda_device.cc cuda/graph_timer.cc
                     cuda/guarded_memory.cc cuda/nvml.cc cuda/session.cc
                     sandbox/child.cc sandbox/fault.cc sandbox/parent.cc
                     timing/timer.cc timing/verdict.cc
             DEPS hone_cuda_driver hone_host hone_reference hone_runtime hone_target
                  PkgConfig::SECCOMP ${CMAKE_DL_LIBS})
# UBSan's check of virtual calls opens a pipe, which the sandbox forbids.
target_compile_options(hone_runner PRIVATE -fno-sanitize=vptr)
# ASan would read /proc on the way out of a signal handler.
set_source_files_properties(cpu/confinement.cc sandbox/fault.cc
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=address)
# Every element of every trial's output goes through these loops, which need the vectoriser.
set_source_files_properties(check/expectation.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
# Its loops must be free of all else in any type of build.
set_source_files_properties(cpu/limits.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

hone_program(hone-runner SOURCES main.cc service.cc DEPS hone_runner hone_rpc CLI11::CLI11)
# Neither has any work of its own, and both take twice as long to compile with optimisation.
set_source_files_properties(main.cc service.cc PROPERTIES COMPILE_OPTIONS -O0)
