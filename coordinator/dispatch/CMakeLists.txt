hone_library(hone_dispatch SOURCES calibrator.cc dispatcher.cc run_leases.cc health.cc matching.cc
             DEPS hone_request)
