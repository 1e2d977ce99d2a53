hone_test(host_test SOURCES host_test.cc DEPS hone_host)
