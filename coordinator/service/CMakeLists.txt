find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

hone_library(hone_service SOURCES access.cc coordinator.cc server.cc
             DEPS hone_queue hone_rpc ${GRPC_REFLECTION})
