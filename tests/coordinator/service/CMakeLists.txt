hone_test(service_test SOURCES fakes.cc service_test.cc DEPS hone_service)
