hone_library(hone_estimate_cpu HOT SOURCES cpu_estimate.cc issue.cc nest_work.cc tails.cc traffic.cc
             DEPS hone_estimate_core hone_plan_cpu)
