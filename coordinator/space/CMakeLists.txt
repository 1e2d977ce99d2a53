hone_add_subdirectories()

hone_library(hone_space HOT SOURCES generate.cc inlining.cc knob_space.cc space.cc template_space.cc
             DEPS hone_estimate hone_plan hone_space_cpu hone_space_gpu)
