# The benchmark's harness: a project of its own, since it needs the vendors' libraries and no part
# of hone. ./dev bench configures it.
cmake_minimum_required(VERSION 3.25)
project(hone_bench LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-O2 -Wall -Wextra)

find_package(OpenMP REQUIRED)
find_library(ONEDNN dnnl REQUIRED)
find_library(OPENBLAS openblas REQUIRED)
find_path(VENDOR_HEADERS oneapi/dnnl/dnnl.hpp REQUIRED)

add_library(side STATIC harness/side.cc)
target_include_directories(side PUBLIC ${PROJECT_SOURCE_DIR}/..)

add_executable(library_side harness/library.cc)
target_link_libraries(library_side PRIVATE side ${CMAKE_DL_LIBS})

add_executable(limits_side harness/limits.cc)
target_compile_options(limits_side PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(limits_side PRIVATE side OpenMP::OpenMP_CXX)

function(vendor_side name library)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${VENDOR_HEADERS})
  target_link_libraries(${name} PRIVATE side ${library})
  # The library brings its own, newer C++ and OpenMP runtimes.
  target_link_options(${name} PRIVATE LINKER:--allow-shlib-undefined,--disable-new-dtags)
endfunction()

vendor_side(onednn_side ${ONEDNN} harness/onednn.cc harness/onednn_primitive.cc)
vendor_side(openblas_side ${OPENBLAS} harness/openblas.cc)
