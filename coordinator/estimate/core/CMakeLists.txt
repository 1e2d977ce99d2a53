hone_library(hone_estimate_core SOURCES operation_cost.cc DEPS hone_workload)
