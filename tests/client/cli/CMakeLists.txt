hone_add_subdirectories()

string(ASCII 233 latin_1_letter)
add_test(NAME an_argument_that_is_not_utf8_is_named
         COMMAND hone tune matmul --runner "caf${latin_1_letter}")
set_tests_properties(an_argument_that_is_not_utf8_is_named
                     PROPERTIES PASS_REGULAR_EXPRESSION "'caf\\?' is not UTF-8")
