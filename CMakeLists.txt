cmake_minimum_required(VERSION 3.25)
project(pacenote VERSION 0.1.0 LANGUAGES CXX)

option(PACENOTE_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(PACENOTE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# The hot loops ask for -O3 themselves. Elsewhere it would only slow the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# It is several times faster, and it is how the tests compile, so a missing include cannot break only an install.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/Modules.cmake)
include(cmake/Optional.cmake)

# Lowest layer first: a module may use only those before it.
foreach(module base route graph vision accuracy reference onnx passes precision backend flow cpu cuda runtime engine format1
               detector tune api on_demand provider cli)
  add_subdirectory(src/${module})
endforeach()

add_subdirectory(python)

if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(PACENOTE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(tune_and_run examples/cpp/tune_and_run.cpp)
  target_link_libraries(tune_and_run PRIVATE pacenote::pacenote)
  add_subdirectory(benchmarks)
endif()
