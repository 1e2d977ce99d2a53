find_package(OpenSSL REQUIRED GLOBAL)

hone_library(hone_queue
             SOURCES admission.cc calibrator.cc catalog.cc choice.cc claims.cc dispatcher.cc downloads.cc health.cc ids.cc
                     job.cc jobs.cc ledger.cc matching.cc past_trials.cc pipeline.cc subject.cc targets.cc tuning.cc
             DEPS hone_host hone_logging hone_messages hone_schedule hone_store hone_target
                  OpenSSL::Crypto)
