hone_library(hone_rewrite
             SOURCES blocked_softmax.cc convolution.cc float_data.cc graph.cc in_f64.cc linear_map.cc
                     overlap_add.cc overlapping.cc polyphase.cc reads.cc rewrites.cc round_factors.cc
                     separate.cc softmax_product.cc splice.cc strassen.cc toom_cook.cc winograd.cc
             DEPS hone_target hone_value)
