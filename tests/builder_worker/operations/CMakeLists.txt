hone_test(operations_test SOURCES functions_test.cc harness.cc operations_test.cc
          DEPS hone_link hone_llvm)
