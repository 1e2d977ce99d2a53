hone_test(index_test SOURCES index_test.cc DEPS hone_index)
