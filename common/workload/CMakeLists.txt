find_package(OpenSSL REQUIRED)

# Each file of workloads/ becomes one row of a table that builtins.cc includes.
file(GLOB_RECURSE files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/workloads/*.hone)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file ${files})
  cmake_path(GET file STEM name)
  file(READ ${file} source_of_${name})
  list(APPEND names ${name})
endforeach()
list(SORT names)
foreach(name ${names})
  string(APPEND rows "{\"${name}\", R\"hone(${source_of_${name}})hone\"},\n")
endforeach()
file(CONFIGURE OUTPUT builtin_workloads.inc CONTENT "@rows@" @ONLY)

hone_library(hone_syntax SOURCES lexer.cc source.cc syntax.cc DEPS hone_base)

hone_library(hone_workload
             SOURCES builtins.cc checker.cc decided_sizes.cc dependence.cc directives.cc expr.cc
                     in_range.cc index_ranges.cc
                     integer_range.cc nodes.cc open_recurrence.cc parse.cc print.cc recurrence.cc
                     reductions.cc scalar.cc size_text.cc sizes.cc sparse.cc
                     stage_parser.cc state.cc statement_reader.cc to_index.cc
                     type.cc typing.cc user_kernel.cc workload.cc
             DEPS hone_files hone_syntax hone_index OpenSSL::Crypto)
target_include_directories(hone_workload PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# The interpreter's inner loops call these functions.
set_source_files_properties(scalar.cc PROPERTIES COMPILE_OPTIONS -O2)
