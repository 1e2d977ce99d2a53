find_package(OpenSSL REQUIRED GLOBAL)

hone_library(hone_request
             SOURCES choice.cc ids.cc inputs.cc planner.cc resolved_workload.cc targets.cc
                     task_graph.cc
             DEPS hone_host hone_messages hone_model hone_schedule hone_store hone_target
                  OpenSSL::Crypto)
