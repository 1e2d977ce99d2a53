find_package(OpenSSL REQUIRED GLOBAL)

hone_library(hone_request SOURCES task_graph.cc choice.cc ids.cc resolved_workload.cc targets.cc
             DEPS hone_host hone_logging hone_messages hone_model hone_schedule hone_store hone_target hone_dispatch OpenSSL::Crypto)
