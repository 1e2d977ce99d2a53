hone_library(hone_target SOURCES gpu.cc host.cc target.cc x86.cc DEPS hone_base hone_runtime)
