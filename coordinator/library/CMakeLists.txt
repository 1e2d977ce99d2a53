hone_library(hone_assembly
             SOURCES assembly.cc basis.cc in_parallel.cc math_hint.cc selection.cc
             DEPS hone_dispatch)
