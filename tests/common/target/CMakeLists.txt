hone_test(target_test SOURCES target_test.cc DEPS hone_target)
