hone_test(library_test SOURCES gpu_library_test.cc library_test.cc
          DEPS hone_compile hone_cuda_driver hone_link hone_reference hone_schedule)
add_dependencies(library_test hone_test_driver)
target_compile_definitions(library_test PRIVATE HONE_CC="${CMAKE_C_COMPILER}"
                                                HONE_CXX="${CMAKE_CXX_COMPILER}"
                                                HONE_TEST_DRIVER="$<TARGET_FILE:hone_test_driver>")
