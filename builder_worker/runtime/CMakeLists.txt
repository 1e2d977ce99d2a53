# This object ends up in users' programs, so it has flags of its own: none of this build's
# sanitisers or CPU features, and nothing that needs a library other than libc.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/common/runtime/*.cc library.cc)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/common/runtime/*.h
     ${PROJECT_SOURCE_DIR}/common/kernel/*.h library.h)
set(object ${CMAKE_CURRENT_BINARY_DIR}/runtime.o)
add_custom_command(
  OUTPUT ${object}
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -O2 -march=x86-64 -fPIC -fvisibility=hidden
          -fno-exceptions -fno-rtti -fno-stack-protector -U_FORTIFY_SOURCE -I${PROJECT_SOURCE_DIR}
          -nostdlib -r ${sources} -o ${object}
  DEPENDS ${sources} ${headers}
  VERBATIM)

hone_library(hone_embedded_runtime SOURCES embedded.cc)
set_source_files_properties(embedded.cc PROPERTIES OBJECT_DEPENDS ${object}
                            COMPILE_DEFINITIONS HONE_RUNTIME_OBJECT="${object}")

# Gives library.cc this build's warnings, and an entry in the compilation database.
hone_library(hone_library_runtime SOURCES library.cc DEPS hone_runtime)
