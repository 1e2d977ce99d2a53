hone_test(estimate_test SOURCES estimate_test.cc DEPS hone_estimate hone_plan)
