hone_test(operations_test SOURCES operations_test.cc DEPS hone_link hone_llvm)
