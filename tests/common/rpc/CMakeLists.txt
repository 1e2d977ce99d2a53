hone_test(channel_test SOURCES channel_test.cc DEPS hone_rpc)
