hone_test(model_test SOURCES partition_test.cc random_model.cc
          ../../builder_worker/property/random_irregular.cc
          DEPS hone_model hone_reference hone_test_workloads)
