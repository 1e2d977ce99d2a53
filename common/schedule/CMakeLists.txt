hone_library(hone_schedule
             SOURCES builder.cc formula.cc knob_text.cc parse.cc schedule.cc template.cc
             DEPS hone_base hone_rewrite hone_syntax hone_target hone_workload)
