# Trials from another compiler are timed again, so its name follows the sources that shape a kernel.
set(patterns builder_worker/compile.* builder_worker/cpu/* builder_worker/cuda/*
    builder_worker/tile/* common/index/* common/kernel/* common/plan/*)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB compiler_sources CONFIGURE_DEPENDS ${patterns})
list(FILTER compiler_sources INCLUDE REGEX "\\.(cc|h)$")
add_custom_command(
  OUTPUT source_hash.cc
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${compiler_sources}" -DOUTPUT=source_hash.cc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/source_hash.cmake
  DEPENDS ${compiler_sources} source_hash.cmake
  VERBATIM)

hone_library(hone_supervisor SOURCES supervisor.cc DEPS hone_base hone_host)

hone_library(hone_builder_work SOURCES programs.cc work.cc ${CMAKE_CURRENT_BINARY_DIR}/source_hash.cc
             DEPS hone_compile hone_link hone_logging hone_messages hone_schedule hone_supervisor
                  hone_user_kernels)
