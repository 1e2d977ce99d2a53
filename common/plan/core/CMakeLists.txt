hone_library(hone_plan_core HOT
             SOURCES carried.cc chains.cc copy.cc group.cc instruction.cc inverse.cc loops.cc nests.cc
                     placement.cc plan.cc region.cc repeated_sums.cc sparse_group.cc sparse_loops.cc
                     storage.cc tile_rules.cc
             DEPS hone_schedule hone_target hone_value)
