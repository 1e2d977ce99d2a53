hone_add_subdirectories()

find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

hone_library(hone_service
             SOURCES access.cc catalog.cc certificate.cc coordinator.cc downloads.cc importer.cc
                     record_labels.cc server.cc worker_calls.cc
             DEPS hone_jobs hone_rpc hone_views ${GRPC_REFLECTION})

# gRPC serves health without its descriptors, so reflection would not know the service.
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share /usr/local/share
          PATH_SUFFIXES grpc-proto REQUIRED)
set(health ${CMAKE_CURRENT_BINARY_DIR}/grpc/health/v1/health.pb)
add_custom_command(
  OUTPUT ${health}.cc ${health}.h
  COMMAND ${Protobuf_PROTOC_EXECUTABLE} -I${GRPC_PROTO_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          grpc/health/v1/health.proto)
add_library(hone_health_descriptors OBJECT ${health}.cc)
target_include_directories(hone_health_descriptors PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(hone_health_descriptors PRIVATE hone_proto)
target_link_libraries(hone_service INTERFACE $<TARGET_OBJECTS:hone_health_descriptors>)
add_dependencies(hone_service hone_health_descriptors)
