find_package(Eigen3 3.4 REQUIRED NO_MODULE)

# Eigen is slow to compile, so it stays in a library of its own.
hone_library(hone_gaussian_process HOT SOURCES gaussian_process.cc)
target_link_libraries(hone_gaussian_process PRIVATE Eigen3::Eigen)
target_compile_definitions(hone_gaussian_process PRIVATE EIGEN_NO_DEBUG)

hone_library(hone_search
             SOURCES analytic.cc baselines.cc buckets.cc cost_model.cc default_seconds.cc descent.cc
                     features.cc history.cc leaders.cc learned.cc search.cc shortlist.cc variation.cc
             DEPS hone_gaussian_process hone_space)
