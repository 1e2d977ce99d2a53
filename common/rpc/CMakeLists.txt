find_package(spdlog REQUIRED)

hone_library(hone_logging SOURCES logging.cc DEPS hone_base spdlog::spdlog)

hone_library(hone_messages SOURCES json.cc messages.cc
             DEPS hone_einsum hone_files hone_proto hone_workload)
target_compile_definitions(hone_messages PRIVATE HONE_VERSION="${PROJECT_VERSION}")

hone_library(hone_applied_steps SOURCES applied_steps.cc DEPS hone_messages hone_schedule)

hone_library(hone_rpc
             SOURCES channel.cc local_socket.cc secret_file.cc signals.cc socket_lock.cc
                     worker_session.cc
             DEPS hone_grpc hone_logging hone_messages)
