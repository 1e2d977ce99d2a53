pkg_check_modules(DATABASES REQUIRED IMPORTED_TARGET GLOBAL sqlite3 libpq)

hone_library(hone_store
             SOURCES database.cc imports.cc postgres_driver.cc records.cc schema.cc sqlite_driver.cc
                     store.cc
             DEPS hone_files hone_logging hone_proto PkgConfig::DATABASES)
