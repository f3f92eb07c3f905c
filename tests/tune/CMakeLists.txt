pacenote_test(tune USES tune)

add_executable(tuner_benchmark ${PROJECT_SOURCE_DIR}/benchmarks/tuner_search.cpp)
target_include_directories(tuner_benchmark PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tuner_benchmark PRIVATE pn::tune)

add_executable(faulty_worker faulty_worker.cpp)
target_include_directories(faulty_worker PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(faulty_worker PRIVATE -O0)
target_link_libraries(faulty_worker PRIVATE pn::tune)
add_dependencies(tune_test faulty_worker)
target_compile_definitions(tune_test PRIVATE FAULTY_WORKER="$<TARGET_FILE:faulty_worker>")
