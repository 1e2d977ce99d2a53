hone_library(hone_dispatch SOURCES calibrator.cc dispatcher.cc errands.cc health.cc matching.cc
             DEPS hone_request)
