# Builds against an installed Pacenote: cmake -S examples/cpp -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(pacenote_example LANGUAGES CXX)

find_package(pacenote 0.1 REQUIRED)

add_executable(tune_and_run tune_and_run.cpp)
target_link_libraries(tune_and_run PRIVATE pacenote::pacenote)
