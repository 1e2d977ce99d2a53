hone_add_subdirectories()

find_package(CLI11 REQUIRED)
hone_program(hone-coordinator SOURCES main.cc DEPS hone_search hone_service hone_web CLI11::CLI11)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
