hone_library(hone_tuning
             SOURCES claims.cc generated_rival.cc measure_schedule.cc past_trials.cc pipeline.cc task_search.cc
                     task_trials.cc tournament.cc tune_tasks.cc
             DEPS hone_dispatch)
