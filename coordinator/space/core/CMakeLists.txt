hone_library(hone_space_core SOURCES group_traits.cc knobs.cc partial_sums.cc sketch.cc tile_fusion.cc transform.cc
             DEPS hone_estimate_core hone_plan_core)
