hone_test(search_test SOURCES search_test.cc DEPS hone_search)
