# These objects end up in users' programs, so they have flags of their own: none of this build's
# sanitisers or CPU features, and nothing that needs a library other than libc. Only their versioned
# symbols stay global, so that copies from different releases share nothing else.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/common/runtime/*.h
     ${PROJECT_SOURCE_DIR}/common/cuda/*.h ${PROJECT_SOURCE_DIR}/common/kernel/*.h *.h)
function(hone_shipped_object object)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -O2 -march=x86-64 -fPIC -fvisibility=hidden
            -fno-exceptions -fno-rtti -fno-stack-protector -U_FORTIFY_SOURCE -I${PROJECT_SOURCE_DIR}
            -nostdlib -r -Wl,--force-group-allocation ${ARGN} -o ${object}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=HoneV* ${object}
    DEPENDS ${ARGN} ${headers}
    VERBATIM)
endfunction()

set(runtime ${CMAKE_CURRENT_BINARY_DIR}/runtime.o)
set(gpu_runtime ${CMAKE_CURRENT_BINARY_DIR}/gpu_runtime.o)
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/common/runtime/*.cc library.cc
     sizes.cc weights_file.cc)
hone_shipped_object(${runtime} ${sources})
hone_shipped_object(${gpu_runtime} ${CMAKE_CURRENT_SOURCE_DIR}/gpu.cc
                    ${CMAKE_CURRENT_SOURCE_DIR}/graph_cache.cc
                    ${PROJECT_SOURCE_DIR}/common/cuda/driver.cc
                    ${PROJECT_SOURCE_DIR}/common/cuda/loaded_image.cc)

hone_library(hone_embedded_runtime SOURCES embedded.cc)
set_source_files_properties(
  embedded.cc PROPERTIES OBJECT_DEPENDS "${runtime};${gpu_runtime}"
  COMPILE_DEFINITIONS "HONE_RUNTIME_OBJECT=\"${runtime}\";HONE_GPU_RUNTIME_OBJECT=\"${gpu_runtime}\"")

# Gives these files this build's warnings, and entries in the compilation database.
hone_library(hone_library_runtime SOURCES gpu.cc graph_cache.cc library.cc weights_file.cc
             DEPS hone_runtime)
