pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

hone_library(hone_http SOURCES http_server.cc DEPS hone_base PkgConfig::MICROHTTPD)

hone_library(hone_web SOURCES metrics.cc site.cc
             DEPS hone_http hone_service hone_views PkgConfig::PROMETHEUS)
