hone_library(hone_doctor SOURCES disturbances.cc DEPS hone_host hone_proto)
