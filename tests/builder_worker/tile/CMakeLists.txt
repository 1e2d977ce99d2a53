hone_test(tile_test SOURCES passes_test.cc DEPS hone_tile)
