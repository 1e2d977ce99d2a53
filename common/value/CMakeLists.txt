hone_library(hone_value HOT SOURCES inliner.cc power.cc support.cc value.cc
             DEPS hone_base hone_index hone_workload)
