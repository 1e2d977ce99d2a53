hone_library(hone_plan HOT
             SOURCES copy.cc grid.cc group.cc inliner.cc instruction.cc loops.cc make_plan.cc
                     placement.cc plan.cc prefetch.cc region.cc staging.cc storage.cc tile_rules.cc
                     value.cc
             DEPS hone_base hone_index hone_schedule hone_target hone_workload)
