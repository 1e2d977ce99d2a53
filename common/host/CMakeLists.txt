hone_library(hone_host SOURCES channel.cc child_process.cc core_lock.cc cores.cc
             DEPS hone_base absl::synchronization)

pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET GLOBAL libseccomp)
hone_library(hone_syscall_filter SOURCES syscall_filter.cc DEPS hone_base PkgConfig::SECCOMP)
