hone_test(library_test SOURCES library_test.cc DEPS hone_compile hone_link hone_schedule)
target_compile_definitions(library_test PRIVATE HONE_CC="${CMAKE_C_COMPILER}"
                                                HONE_CXX="${CMAKE_CXX_COMPILER}")
