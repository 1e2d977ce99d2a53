hone_library(hone_cuda
  SOURCES body.cc build.cc elements.cc emit.cc instructions.cc nvrtc.cc operations.cc prelude.cc
          tiles.cc
  DEPS hone_kernel hone_tile absl::cleanup absl::str_format ${CMAKE_DL_LIBS})
