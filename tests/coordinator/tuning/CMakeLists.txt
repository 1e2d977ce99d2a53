hone_test(tournament_test SOURCES tournament_test.cc DEPS hone_tuning)
