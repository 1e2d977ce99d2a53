hone_add_subdirectories()

hone_library(hone_plan SOURCES make_plan.cc DEPS hone_plan_cpu hone_plan_gpu)
