hone_library(hone_model
             SOURCES budget.cc extract.cc grouping.cc layout.cc narrowing.cc partition.cc simplify.cc
             DEPS hone_rewrite)
