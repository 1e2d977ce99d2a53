find_package(OpenSSL REQUIRED GLOBAL)

hone_library(hone_queue
             SOURCES admission.cc assembly.cc breakdown.cc calibrator.cc catalog.cc choice.cc
                     claims.cc dispatcher.cc downloads.cc errands.cc health.cc holder.cc ids.cc
                     importer.cc job.cc jobs.cc ledger.cc matching.cc model_timing.cc past_trials.cc
                     pipeline.cc rematches.cc staffing.cc subject.cc targets.cc task_tuning.cc tuning.cc
             DEPS hone_host hone_logging hone_messages hone_model hone_schedule hone_store
                  hone_target OpenSSL::Crypto)
