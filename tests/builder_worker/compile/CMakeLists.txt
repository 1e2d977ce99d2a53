find_program(HONE_LLC NAMES llc-19 REQUIRED)
hone_test(compile_test SOURCES compile_test.cc DEPS hone_test_check)
target_compile_definitions(compile_test PRIVATE HONE_LLC="${HONE_LLC}")
