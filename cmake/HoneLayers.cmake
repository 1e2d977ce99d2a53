# hone_layers(PROGRAM FOLDER...) keeps the folders below the current one free of cycles. A folder may
# include only those before it in the list, and no file of the current folder. Building PROGRAM fails,
# and prints the line, where one does otherwise.
function(hone_layers program)
  file(RELATIVE_PATH top ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(later ${ARGN})
  set(checks "")
  foreach(folder ${ARGN})
    list(POP_FRONT later)
    list(TRANSFORM later APPEND "/|" OUTPUT_VARIABLE forbidden)
    list(JOIN forbidden "" forbidden)
    list(APPEND checks COMMAND sh -c "! grep -rsnE 'include \"${top}/(${forbidden}[^/]*$)' ${folder}")
  endforeach()
  add_custom_target(${program}-layers ${checks} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
  add_dependencies(${program} ${program}-layers)
endfunction()
