hone_library(hone_tile
             SOURCES assign_buffers.cc block_long_sums.cc bounds.cc form_tiles.cc lower.cc
                     peel_tails.cc pipeline_copies.cc place_barriers.cc print.cc rotate_loops.cc
                     tile.cc
             DEPS hone_plan)
