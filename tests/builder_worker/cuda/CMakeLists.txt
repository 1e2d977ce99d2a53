hone_test(cuda_test SOURCES emulation_test.cc nvrtc_test.cc source_test.cc
          DEPS hone_planted_faults hone_search hone_test_check)
