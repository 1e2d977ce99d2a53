hone_library(hone_reference HOT SOURCES bounds.cc column.cc interpreter.cc ranking.cc
             DEPS hone_workload)
