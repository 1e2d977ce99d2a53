hone_library(hone_test_check SOURCES check.cc emulated.cc random_attention.cc random_case.cc
             random_convolution.cc random_decoder.cc random_irregular.cc random_sizes.cc
             DEPS hone_compile hone_cuda_emulation hone_link hone_runner hone_space hone_test_workloads)

hone_test(schedule_property_test SOURCES schedule_property_test.cc DEPS hone_test_check)
hone_test(delicate_property_test SOURCES delicate_property_test.cc DEPS hone_test_check)
hone_test(rewrite_property_test SOURCES planted_rewrite_test.cc rewrite_property_test.cc
          DEPS hone_test_check)
hone_test(attention_property_test SOURCES attention_property_test.cc DEPS hone_test_check)
