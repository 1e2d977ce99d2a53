add_executable(unruly_child unruly_child.cc)
target_link_libraries(unruly_child PRIVATE hone_host)

hone_test(supervisor_test SOURCES supervisor_test.cc DEPS hone_supervisor)
target_compile_definitions(supervisor_test PRIVATE HONE_UNRULY_CHILD="$<TARGET_FILE:unruly_child>")
add_dependencies(supervisor_test unruly_child)
