hone_test(space_test SOURCES space_test.cc DEPS hone_space)
