hone_library(hone_index HOT SOURCES facts.cc implied.cc index.cc products.cc DEPS hone_base)
