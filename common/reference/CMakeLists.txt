hone_library(hone_reference HOT SOURCES bounds.cc column.cc interpreter.cc DEPS hone_workload)
