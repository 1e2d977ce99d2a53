hone_test(workload_test SOURCES interpreter_test.cc parse_test.cc DEPS hone_test_workloads)
