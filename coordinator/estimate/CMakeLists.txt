hone_add_subdirectories()

hone_library(hone_estimate SOURCES across_range.cc estimate.cc DEPS hone_estimate_cpu hone_estimate_gpu)
