hone_library(hone_cuda_driver SOURCES driver.cc local_gpu.cc loaded_image.cc
             DEPS hone_base hone_target ${CMAKE_DL_LIBS})
