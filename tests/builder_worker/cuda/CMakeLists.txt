hone_test(cuda_test SOURCES cuda_test.cc DEPS hone_search hone_test_check)
