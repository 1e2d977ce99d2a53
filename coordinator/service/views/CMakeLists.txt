hone_library(hone_views SOURCES knob_effects.cc trial_series.cc views.cc
             DEPS hone_applied_steps hone_page hone_jobs)
