hone_library(hone_dispatch
             SOURCES batches.cc calibrator.cc dispatcher.cc health.cc matching.cc run_leases.cc
             DEPS hone_logging hone_request)
