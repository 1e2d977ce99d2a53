hone_library(hone_kernel HOT SOURCES write.cc DEPS hone_base)
