# Unlike the rest of bench/, this needs hone's own libraries. ./dev bench load builds it.
add_executable(simulation EXCLUDE_FROM_ALL main.cc)
target_link_libraries(simulation PRIVATE hone_rpc)
set_target_properties(simulation PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench_bin)
_hone_configure(simulation -O1)
