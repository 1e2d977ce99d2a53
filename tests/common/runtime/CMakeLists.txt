hone_test(runtime_test SOURCES runtime_test.cc sort_test.cc DEPS hone_runtime)
