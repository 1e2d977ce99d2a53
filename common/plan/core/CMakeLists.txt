hone_library(hone_plan_core HOT
             SOURCES copy.cc group.cc inliner.cc instruction.cc loops.cc nests.cc placement.cc
                     plan.cc power.cc region.cc storage.cc tile_rules.cc value.cc
             DEPS hone_base hone_index hone_schedule hone_target hone_workload)
