# The three kinds of target in this project. Each takes SOURCES and DEPS.

# With no build type, only the libraries marked HOT get -O2: the rest waits on sockets and disks,
# and builds faster at -O1.
function(_hone_configure target optimisation)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  # Most of a file's time goes on headers and templates that its neighbours share, so a target's
  # files are compiled as one. Names in unnamed namespaces must differ within a target.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HONE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                         -Wno-sign-compare $<$<BOOL:${HONE_WERROR}>:-Werror>)
  target_compile_options(${target} PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(${target} PRIVATE ${optimisation})
  endif()
endfunction()

function(hone_library name)
  cmake_parse_arguments(ARG "HOT" "" "SOURCES;DEPS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
  _hone_configure(${name} $<IF:$<BOOL:${ARG_HOT}>,-O2,-O1>)
endfunction()

# Neither targets nor folders may depend on each other in a cycle. Every program checks the folders.
set_property(GLOBAL PROPERTY GLOBAL_DEPENDS_NO_CYCLES ON)
add_custom_target(layers COMMAND ${CMAKE_CURRENT_LIST_DIR}/check_layers.sh)

add_custom_target(programs)

# A program that users run: it is left in bin/, and installed.
function(hone_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  _hone_configure(${name} -O1)
  add_dependencies(${name} layers)
  add_dependencies(programs ${name})
  install(TARGETS ${name})
endfunction()

function(hone_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS} GTest::gmock_main)
  target_compile_definitions(${name} PRIVATE HONE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test_bin)
  _hone_configure(${name} -O0)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# Adds every folder below the current one that has a CMakeLists.txt.
function(hone_add_subdirectories)
  file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
