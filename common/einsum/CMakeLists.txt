hone_library(hone_einsum SOURCES einsum.cc DEPS hone_base hone_workload)
