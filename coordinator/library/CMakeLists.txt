hone_library(hone_assembly SOURCES assembly.cc
             DEPS hone_tuning)
