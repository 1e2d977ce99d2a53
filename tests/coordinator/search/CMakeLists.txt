hone_test(search_test SOURCES gaussian_process_test.cc knob_search_test.cc search_test.cc
          DEPS hone_search)
