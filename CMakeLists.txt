cmake_minimum_required(VERSION 3.25)
project(hone VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
option(HONE_WERROR "Treat compiler warnings as errors" OFF)

option(HONE_UNITY "Compile each target as one translation unit" ON)

set(HONE_SANITIZE "" CACHE STRING "What -fsanitize= is given, such as address,undefined")
if(HONE_SANITIZE)
  add_compile_options(-fsanitize=${HONE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${HONE_SANITIZE})
endif()

include(CTest)
include(cmake/HoneTargets.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(absl REQUIRED)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(builder_worker)
add_subdirectory(coordinator)
add_subdirectory(runner_agent)
add_subdirectory(client)
if(BUILD_TESTING)
  add_subdirectory(bench/simulation)
  add_subdirectory(tests)
endif()
