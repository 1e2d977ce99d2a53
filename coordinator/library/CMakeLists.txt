hone_library(hone_assembly
             SOURCES assembly.cc in_parallel.cc selection.cc
             DEPS hone_dispatch)
