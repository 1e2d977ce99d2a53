find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

hone_test(onnx_import_test SOURCES import_test.cc DEPS hone_onnx onnx)
