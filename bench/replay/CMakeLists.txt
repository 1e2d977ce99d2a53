# Unlike the harness, this needs hone's own libraries. ./dev bench spaces builds it.
add_executable(replay EXCLUDE_FROM_ALL main.cc)
target_link_libraries(replay PRIVATE hone_search)
set_target_properties(replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench_bin)
_hone_configure(replay -O1)
