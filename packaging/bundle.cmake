# Run by CPack on the staged files. It gives the archive every library but glibc's, and gives both
# packages the licences of the code of others in them. It needs a host with dpkg.

# The packages whose code is compiled into the programs.
set(packages llvm-19-dev liblld-19-dev libcli11-dev libjs-dygraphs)

set(prefix ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})
set(licences ${prefix}/share/doc/hone/licences)

# Sets `result` to the package that installed `file`, which dpkg may know with or without /usr.
function(find_owner file result)
  cmake_path(GET file FILENAME name)
  execute_process(COMMAND dpkg-query --search */x86_64-linux-gnu/${name}
                  OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "^[^:]+" owner "${owner}")
  set(${result} ${owner} PARENT_SCOPE)
endfunction()

if(CPACK_GENERATOR STREQUAL "TXZ")
  file(GLOB programs ${prefix}/bin/*)
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries)
  foreach(library ${libraries})
    find_owner(${library} owner)
    if(NOT owner STREQUAL "libc6")
      file(COPY ${library} DESTINATION ${prefix}/lib/hone FOLLOW_SYMLINK_CHAIN)
      list(APPEND packages ${owner})
    endif()
  endforeach()
  # The copyright files refer to these texts.
  file(COPY /usr/share/common-licenses DESTINATION ${licences})
endif()

list(REMOVE_DUPLICATES packages)
file(MAKE_DIRECTORY ${licences})
foreach(package ${packages})
  file(COPY_FILE /usr/share/doc/${package}/copyright ${licences}/${package})
endforeach()
execute_process(
  COMMAND dpkg-query --show --showformat
          [=[${Package}: built from the source package ${source:Package} ${source:Version}\n]=]
          ${packages}
  OUTPUT_FILE ${licences}/SOURCES COMMAND_ERROR_IS_FATAL ANY)
file(READ /usr/lib/os-release release)
string(REGEX MATCH "PRETTY_NAME=\"([^\"]*)" release "${release}")
file(APPEND ${licences}/SOURCES
     "\nAll are unchanged, from ${CMAKE_MATCH_1}, where `apt-get source NAME=VERSION` gets one.\n")
