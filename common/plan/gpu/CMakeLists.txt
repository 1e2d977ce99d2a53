hone_library(hone_plan_gpu HOT
             SOURCES banks.cc box.cc coalescing.cc grid.cc lanes.cc resident.cc rules.cc staging.cc
                     warp_tile.cc
             DEPS hone_plan_core)
