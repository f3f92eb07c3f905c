pacenote_test(tune USES tune)

add_executable(tuner_benchmark ${PROJECT_SOURCE_DIR}/benchmarks/tuner_search.cpp)
target_include_directories(tuner_benchmark PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tuner_benchmark PRIVATE pn::tune)
