hone_test(workload_test SOURCES parse_test.cc DEPS hone_test_workloads)
