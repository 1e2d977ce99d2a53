# Unlike the harness, this needs hone's own libraries. ./dev bench cuda builds it.
add_executable(cuda_counts EXCLUDE_FROM_ALL main.cc)
target_link_libraries(cuda_counts PRIVATE hone_cuda_counts hone_search)
set_target_properties(cuda_counts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench_bin)
_hone_configure(cuda_counts -O0)
