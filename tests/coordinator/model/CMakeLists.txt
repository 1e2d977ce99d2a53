hone_test(model_test SOURCES partition_test.cc random_model.cc
          DEPS hone_model hone_reference hone_test_workloads)
