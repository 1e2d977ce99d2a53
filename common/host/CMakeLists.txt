hone_library(hone_host SOURCES channel.cc child_process.cc core_lock.cc cores.cc
             DEPS hone_base absl::synchronization)
