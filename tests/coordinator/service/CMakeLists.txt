hone_test(service_test
          SOURCES access_test.cc dispatcher_test.cc fakes.cc faults_test.cc health_test.cc
                  jobs_test.cc models_test.cc planning_test.cc records_test.cc shipping_test.cc
          DEPS hone_service)
