find_package(CLI11 REQUIRED)

hone_library(hone_npy SOURCES npy.cc DEPS hone_files hone_workload)
add_subdirectory(doctor)

hone_program(hone
             SOURCES connection.cc difference.cc doctor_command.cc export_reader.cc job_commands.cc
                     json.cc kernel_commands.cc library_call.cc list_commands.cc main.cc
                     private_services.cc progress.cc record_commands.cc report_command.cc
                     requests.cc results.cc serve_command.cc tasks.cc text.cc
             DEPS hone_applied_steps hone_cuda_driver hone_doctor hone_files hone_host hone_kernel
                  hone_npy hone_onnx hone_rpc hone_runtime hone_schedule hone_workload
                  CLI11::CLI11 ${CMAKE_DL_LIBS})
# CLI11 is all templates, and takes twice as long to compile with optimisation.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0
                            COMPILE_DEFINITIONS HONE_VERSION="${PROJECT_VERSION}")
