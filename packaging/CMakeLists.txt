# What is installed beside the programs, and the packages that `cpack` makes of it all.

include(CMakePackageConfigHelpers)

set(data ${CMAKE_INSTALL_DATADIR})
set(programs hone hone-coordinator hone-builder hone-runner)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/hone DESTINATION ${data}/hone/proto)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
        DESTINATION ${CMAKE_INSTALL_DOCDIR} USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE
        DESTINATION ${CMAKE_INSTALL_DOCDIR})
foreach(program ${programs})
  install(FILES completion.bash DESTINATION ${data}/bash-completion/completions RENAME ${program})
endforeach()

configure_package_config_file(honeConfig.cmake.in honeConfig.cmake
                              INSTALL_DESTINATION ${data}/cmake/hone PATH_VARS CMAKE_INSTALL_BINDIR
                              NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(honeConfigVersion.cmake COMPATIBILITY AnyNewerVersion
                                 ARCH_INDEPENDENT)
install(FILES HoneAddLibrary.cmake ${CMAKE_CURRENT_BINARY_DIR}/honeConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/honeConfigVersion.cmake
        DESTINATION ${data}/cmake/hone)

# The archive's libraries. Unlike a RUNPATH, an RPATH also finds those that they need in turn.
# It is set from the start: CMake would hold its place with empty entries, which mean ".".
set_target_properties(${programs} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/hone
                      BUILD_WITH_INSTALL_RPATH ON)
foreach(program ${programs})
  set_property(TARGET ${program} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
endforeach()

set(CPACK_GENERATOR TXZ DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_FILE_NAME hone-${PROJECT_VERSION}-linux-x86_64)
set(CPACK_PACKAGE_CONTACT "The hone developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Finds the fastest correct kernel for a tensor computation")
set(CPACK_STRIP_FILES ON)
set(CPACK_THREADS 0)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/bundle.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_PACKAGE_DESCRIPTION
    "It searches, checks and times schedules, and ships the best as a C library.")
include(CPack)
