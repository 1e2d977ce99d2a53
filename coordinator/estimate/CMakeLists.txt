hone_add_subdirectories()

hone_library(hone_estimate SOURCES estimate.cc DEPS hone_estimate_cpu hone_estimate_gpu)
