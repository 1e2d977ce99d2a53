hone_library(hone_space_gpu SOURCES irregular.cc product.cc steps.cc streaming.cc DEPS hone_space_core)
