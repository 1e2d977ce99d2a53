hone_library(hone_model
             SOURCES budget.cc extract.cc graph.cc grouping.cc layout.cc partition.cc reads.cc
                     simplify.cc
             DEPS hone_plan hone_workload)
