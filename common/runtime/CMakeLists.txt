hone_library(hone_runtime HOT SOURCES cores.cc find_pool.cc memory.cc pool.cc sort.cc
             DEPS Threads::Threads)
