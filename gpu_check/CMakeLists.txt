hone_library(hone_planted_faults SOURCES planted.cc DEPS hone_cuda hone_kernel hone_runner)

# The check lies the same way, relative to bin/, in the build folder and in an installation.
set(folder lib/hone/gpu_check)

add_executable(planted-faults faults_main.cc)
target_link_libraries(planted-faults PRIVATE hone_planted_faults)
target_link_options(planted-faults PRIVATE LINKER:--disable-new-dtags)
set_target_properties(planted-faults PROPERTIES INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
_hone_configure(planted-faults -O0)
add_dependencies(programs planted-faults)
install(TARGETS planted-faults DESTINATION ${folder})

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
foreach(script ${scripts})
  configure_file(${script} ${PROJECT_BINARY_DIR}/${folder}/${script} COPYONLY)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/workloads ${PROJECT_BINARY_DIR}/${folder}/workloads SYMBOLIC)
install(FILES ${scripts} DESTINATION ${folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/workloads DESTINATION ${folder})
