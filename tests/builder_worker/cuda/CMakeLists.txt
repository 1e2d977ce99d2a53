hone_library(hone_cuda_counts SOURCES counts.cc DEPS hone_compile hone_cuda_emulation)

hone_test(cuda_test SOURCES attention_test.cc counts_test.cc emulation_test.cc nvrtc_test.cc source_test.cc
          DEPS hone_cuda_counts hone_planted_faults hone_search hone_test_check)
