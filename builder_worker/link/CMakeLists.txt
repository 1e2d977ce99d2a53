find_package(ZLIB REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

hone_library(hone_link
  SOURCES entry_points.cc header.cc joined_image.cc joined_kernel.cc library.cc link.cc program.cc
  DEPS hone_base hone_embedded_runtime hone_kernel hone_llvm hone_target hone_workload
       ${HONE_LLVM_LIBRARY_DIR}/liblldELF.a ${HONE_LLVM_LIBRARY_DIR}/liblldCommon.a
       hone_llvm_libraries ZLIB::ZLIB PkgConfig::zstd ${CMAKE_DL_LIBS})
