# hone_add_library(NAME WORKLOAD workload RECORDS file [PARAMS A=1...] [OPTIONS flag...] [SHARED])
#
# Defines the target NAME. What links it gets NAME.h, and the best kernel in `file`, an export of
# `hone records --json`. With no record for the workload and target, the build fails. `workload` is
# what `hone build` takes, and OPTIONS are more of its flags. The target's HONE_WEIGHTS property is
# the path of a model's weights file. Needs CMake 3.20.
function(hone_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "SHARED" "WORKLOAD;RECORDS" "PARAMS;OPTIONS")
  if(NOT DEFINED ARG_WORKLOAD OR NOT DEFINED ARG_RECORDS OR DEFINED ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: hone_add_library(NAME WORKLOAD workload RECORDS file "
                        "[PARAMS A=1...] [OPTIONS flag...] [SHARED])")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/hone/${name}")
  set(outputs "${folder}/${name}.h" "${folder}/lib${name}.a" "${folder}/lib${name}.so")
  cmake_path(ABSOLUTE_PATH ARG_RECORDS)
  set(inputs "${ARG_RECORDS}" "${HONE_EXECUTABLE}")
  string(TOLOWER "${ARG_WORKLOAD}" lower_case)
  if(lower_case MATCHES "\\.(hone|onnx)$")
    cmake_path(ABSOLUTE_PATH ARG_WORKLOAD)
    list(APPEND inputs "${ARG_WORKLOAD}")
  endif()
  if(lower_case MATCHES "\\.onnx$")
    set(weights "${folder}/${name}.weights")
  endif()

  # The store starts empty each time, so that nothing but the file decides.
  set(store "${folder}/store")
  set(kernel "${ARG_WORKLOAD}" ${ARG_PARAMS} ${ARG_OPTIONS} --db "${store}/hone.db")
  # `show --strict` insists on a record. `build --strict` would also insist that this machine can
  # run the kernel, which rules out building for another.
  add_custom_command(
    OUTPUT ${outputs} ${weights}
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${store}"
    COMMAND "${HONE_EXECUTABLE}" import "${ARG_RECORDS}" --db "${store}/hone.db"
    COMMAND "${HONE_EXECUTABLE}" show schedule ${kernel} --strict > "${store}/schedule.txt"
    COMMAND "${HONE_EXECUTABLE}" build ${kernel} -o "${folder}" --name ${name}
    DEPENDS ${inputs}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Building the hone library ${name}"
    VERBATIM)

  add_library(${name} INTERFACE ${outputs})
  target_include_directories(${name} INTERFACE "${folder}")
  set_target_properties(${name} PROPERTIES HONE_WEIGHTS "${weights}")
  if(ARG_SHARED)
    target_link_libraries(${name} INTERFACE "${folder}/lib${name}.so")
  else()
    target_link_libraries(${name} INTERFACE "${folder}/lib${name}.a" m pthread ${CMAKE_DL_LIBS})
  endif()
endfunction()
