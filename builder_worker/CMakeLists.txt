# LLVM's own CMake package needs the development files of all that LLVM was built with.
find_program(HONE_LLVM_CONFIG NAMES llvm-config-19 REQUIRED)
execute_process(COMMAND ${HONE_LLVM_CONFIG} --includedir --libdir OUTPUT_VARIABLE llvm_folders
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" llvm_folders ${llvm_folders})
list(POP_FRONT llvm_folders HONE_LLVM_INCLUDE_DIR HONE_LLVM_LIBRARY_DIR)

add_library(hone_llvm_libraries INTERFACE)
target_include_directories(hone_llvm_libraries SYSTEM INTERFACE ${HONE_LLVM_INCLUDE_DIR})
if(HONE_STATIC_LLVM)
  # This leaves out Z3, libxml2 and ICU, which only the shared library needs. lld takes all targets.
  execute_process(COMMAND ${HONE_LLVM_CONFIG} --link-static --libs all-targets lto objcopy option
                          passes
                  OUTPUT_VARIABLE llvm_archives COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(llvm_archives UNIX_COMMAND ${llvm_archives})
  target_link_directories(hone_llvm_libraries INTERFACE ${HONE_LLVM_LIBRARY_DIR})
  target_link_libraries(hone_llvm_libraries INTERFACE ${llvm_archives} z zstd)
  target_link_options(hone_llvm_libraries INTERFACE LINKER:--gc-sections)
else()
  target_link_libraries(hone_llvm_libraries INTERFACE ${HONE_LLVM_LIBRARY_DIR}/libLLVM-19.so)
endif()

# GCC takes the operator new that llvm::User defines for a mismatch with its operator delete.
target_compile_options(hone_llvm_libraries INTERFACE
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-mismatched-new-delete>)

hone_add_subdirectories()

hone_library(hone_compile SOURCES compile.cc DEPS hone_cpu hone_cuda)

find_package(CLI11 REQUIRED)
hone_program(hone-builder SOURCES main.cc DEPS hone_builder_work hone_rpc hone_runtime CLI11::CLI11)
# Flag parsing takes twice as long to compile with optimisation.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
