hone_library(hone_rewrite SOURCES graph.cc reads.cc round_factors.cc DEPS hone_plan_core hone_workload)
