hone_library(hone_space_cpu SOURCES cold.cc cpu_space.cc irregular.cc nested.cc streaming.cc tiled.cc
             DEPS hone_space_core)
