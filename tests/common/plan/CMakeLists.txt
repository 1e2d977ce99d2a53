hone_test(plan_test SOURCES plan_test.cc DEPS hone_plan)
