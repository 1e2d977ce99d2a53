hone_library(hone_estimate_gpu HOT SOURCES block_work.cc gpu_estimate.cc
             DEPS hone_estimate_core hone_plan_gpu)
