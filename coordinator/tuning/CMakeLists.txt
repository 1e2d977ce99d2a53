hone_library(hone_tuning SOURCES claims.cc ledger.cc past_trials.cc pipeline.cc rematches.cc task_tuning.cc tuning.cc
             DEPS hone_dispatch hone_jobs)
