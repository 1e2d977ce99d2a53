# What the Python wheel holds beside the sources in client/python. pip builds it through
# scikit-build-core, which pyproject.toml sets up.

cmake_minimum_required(VERSION 3.25)
project(hone_wheel LANGUAGES C)

set(HONE_PROGRAMS AUTO CACHE STRING
    "ON builds the programs, AUTO does if it can, OFF leaves them out, and a prefix has them built")

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(out ${CMAKE_CURRENT_BINARY_DIR})
find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)

foreach(module _call _fingerprint)
  Python_add_library(${module} MODULE USE_SABI 3.11 WITH_SOABI
                     ${root}/client/python/hone/${module}.c)
  install(TARGETS ${module} DESTINATION hone)
endforeach()

execute_process(
  COMMAND ${Python_EXECUTABLE} -m grpc_tools.protoc -I. --python_out=${out} --pyi_out=${out}
          --grpc_python_out=${out} hone/v1/types.proto hone/v1/tuning.proto
  WORKING_DIRECTORY ${root}/proto COMMAND_ERROR_IS_FATAL ANY)
file(WRITE ${out}/hone/_version.py "__version__ = \"${SKBUILD_PROJECT_VERSION}\"\n")
install(DIRECTORY ${out}/hone DESTINATION .)

set(programs hone hone-coordinator hone-builder hone-runner)
if(IS_ABSOLUTE "${HONE_PROGRAMS}")
  set(prefix ${HONE_PROGRAMS})
  install(DIRECTORY ${prefix}/share/doc/hone/licences DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
elseif(HONE_PROGRAMS)
  # The programs' own build knows what they need, so the way to ask is to configure it.
  set(prefix ${out}/programs)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -S ${root} -B ${prefix} -G ${CMAKE_GENERATOR} -DBUILD_TESTING=OFF
            -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_EXE_LINKER_FLAGS=-s
    RESULT_VARIABLE failed ERROR_VARIABLE reason OUTPUT_QUIET)
  if(failed AND HONE_PROGRAMS STREQUAL "AUTO")
    message(WARNING "This is the client alone, since the programs cannot be built:\n${reason}")
    return()
  elseif(failed)
    message(FATAL_ERROR "The programs cannot be built:\n${reason}")
  endif()
  add_custom_target(programs ALL ${CMAKE_COMMAND} --build ${prefix} --target ${programs}
                    USES_TERMINAL)
else()
  return()
endif()

foreach(program ${programs})
  install(PROGRAMS ${prefix}/bin/${program} DESTINATION hone/bin)
  configure_file(launch.py.in scripts/${program} @ONLY)
  install(PROGRAMS ${out}/scripts/${program} DESTINATION ${SKBUILD_SCRIPTS_DIR})
endforeach()
