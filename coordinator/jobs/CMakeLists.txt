hone_library(hone_jobs
             SOURCES admission.cc holder.cc job.cc jobs.cc model_timing.cc totals.cc
             DEPS hone_assembly hone_tuning)
