hone_library(hone_plan_cpu HOT SOURCES copy_nest.cc prefetch.cc rules.cc vectors.cc
             DEPS hone_plan_core)
