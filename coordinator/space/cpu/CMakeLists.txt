hone_library(hone_space_cpu SOURCES cpu_space.cc streaming.cc tiled.cc DEPS hone_space_core)
