pkg_check_modules(XGBoost REQUIRED IMPORTED_TARGET xgboost)

hone_library(hone_search
             SOURCES baselines.cc buckets.cc cost_model.cc default_seconds.cc descent.cc guided.cc
                     history.cc search.cc
             DEPS hone_space PkgConfig::XGBoost)
