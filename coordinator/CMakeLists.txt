hone_add_subdirectories()

find_package(CLI11 REQUIRED)
hone_program(hone-coordinator SOURCES main.cc DEPS hone_search hone_service hone_web CLI11::CLI11)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

# A folder may include only those before it in this list, so that they form no cycle. The build
# fails, and prints the line, where one includes a later folder.
set(later store model estimate space search page request dispatch tuning library jobs service web)
set(checks "")
while(NOT later STREQUAL "web")
  list(POP_FRONT later folder)
  list(JOIN later "|" pattern)
  list(APPEND checks COMMAND sh -c "! grep -rsnE 'include \"coordinator/(${pattern})/' ${folder}")
endwhile()
add_custom_target(coordinator_layers ${checks} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
add_dependencies(hone-coordinator coordinator_layers)
