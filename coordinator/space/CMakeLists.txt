hone_library(hone_space HOT
             SOURCES anatomy.cc cluster.cc estimate.cc fusion.cc gpu_estimate.cc gpu_product.cc
                     gpu_streaming.cc gpu_work.cc issue.cc share.cc sketch.cc space.cc
                     streaming.cc tails.cc tiled.cc traffic.cc writer.cc
             DEPS hone_plan)
