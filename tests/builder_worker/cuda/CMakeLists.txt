hone_test(cuda_test SOURCES cuda_test.cc DEPS hone_test_check)
target_compile_definitions(cuda_test PRIVATE HONE_CXX="${CMAKE_CXX_COMPILER}")
