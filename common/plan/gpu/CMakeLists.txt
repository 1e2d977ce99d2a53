hone_library(hone_plan_gpu HOT SOURCES grid.cc rules.cc staging.cc warp_tile.cc DEPS hone_plan_core)
