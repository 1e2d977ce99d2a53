find_package(Protobuf REQUIRED)

hone_library(hone_files SOURCES database_location.cc files.cc sweeper.cc
             DEPS hone_host protobuf::libprotobuf)
