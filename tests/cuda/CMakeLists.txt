if(NOT PACENOTE_CUDA_INCLUDE)
  return()
endif()

pacenote_test(cuda USES cuda reference)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_dependencies(cuda_test cuda_emulator)
  add_test(NAME cuda_emulated COMMAND ${PROJECT_BINARY_DIR}/emulate $<TARGET_FILE:cuda_test> --gtest_filter=Runtime*)
endif()

add_executable(cuda_layers ${PROJECT_SOURCE_DIR}/benchmarks/cuda_layers.cpp)
target_link_libraries(cuda_layers PRIVATE pn::cuda pn::onnx pn::precision)
