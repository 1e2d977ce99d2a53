# Compiles a library as one translation unit, since most of its files' time goes on Protobuf's
# headers. The twin is never built: it gives clang-tidy and editors a command for each file.
function(hone_compile_as_one name)
  add_library(${name}_files OBJECT EXCLUDE_FROM_ALL)
  foreach(property SOURCES LINK_LIBRARIES INCLUDE_DIRECTORIES COMPILE_OPTIONS)
    get_target_property(value ${name} ${property})
    set_target_properties(${name}_files PROPERTIES ${property} "${value}")
  endforeach()
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

hone_add_subdirectories()

find_package(CLI11 REQUIRED)
hone_program(hone-coordinator SOURCES main.cc DEPS hone_search hone_service CLI11::CLI11)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
