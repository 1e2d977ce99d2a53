hone_test(workload_test SOURCES parse_test.cc recurrence_test.cc DEPS hone_test_workloads)
hone_test(user_kernel_test SOURCES user_kernel_test.cc DEPS hone_schedule)
