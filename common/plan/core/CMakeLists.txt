hone_library(hone_plan_core HOT
             SOURCES copy.cc group.cc instruction.cc inverse.cc loops.cc nests.cc placement.cc
                     plan.cc region.cc storage.cc tile_rules.cc
             DEPS hone_schedule hone_target hone_value)
