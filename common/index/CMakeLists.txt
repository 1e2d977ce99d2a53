hone_library(hone_index HOT SOURCES facts.cc index.cc DEPS hone_base)
