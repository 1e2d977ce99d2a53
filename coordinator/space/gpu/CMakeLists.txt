hone_library(hone_space_gpu SOURCES product.cc streaming.cc DEPS hone_space_core)
