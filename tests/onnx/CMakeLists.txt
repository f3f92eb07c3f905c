# The Python tests in this folder drive this program.
add_executable(onnx_cases run_cases.cpp)
target_link_libraries(onnx_cases PRIVATE pn::engine)
