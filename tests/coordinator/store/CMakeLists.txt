hone_test(store_test SOURCES store_test.cc DEPS hone_store)
