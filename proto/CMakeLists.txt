find_package(Protobuf REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR})
set(protos hone/v1/types.proto hone/v1/tuning.proto hone/v1/worker.proto)
list(TRANSFORM protos REPLACE "(.*)\\.proto" "${out}/\\1" OUTPUT_VARIABLE stems)
foreach(suffix pb.h pb.cc grpc.pb.h grpc.pb.cc)
  list(TRANSFORM stems APPEND .${suffix} OUTPUT_VARIABLE ${suffix})
endforeach()
add_custom_command(
  OUTPUT ${pb.h} ${pb.cc} ${grpc.pb.h} ${grpc.pb.cc}
  COMMAND protobuf::protoc -I. --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${protos}
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

# The messages, as "hone/v1/NAME.pb.h".
hone_library(hone_proto SOURCES ${pb.cc} DEPS protobuf::libprotobuf)
target_include_directories(hone_proto SYSTEM PUBLIC ${out})
set_target_properties(hone_proto PROPERTIES UNITY_BUILD OFF)  # Their static names clash.

# The services, as "hone/v1/NAME.grpc.pb.h".
hone_library(hone_grpc SOURCES ${grpc.pb.cc} DEPS hone_proto PkgConfig::GRPC)
target_compile_options(hone_grpc PRIVATE -O0)
