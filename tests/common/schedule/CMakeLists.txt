hone_test(schedule_test SOURCES schedule_test.cc DEPS hone_schedule)
