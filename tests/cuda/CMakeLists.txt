if(NOT PACENOTE_CUDA_INCLUDE)
  return()
endif()

pacenote_test(cuda USES cuda reference)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_dependencies(cuda_test cuda_emulator)
  set(emulated ${PROJECT_BINARY_DIR}/emulate)
  add_test(NAME cuda_emulated_runtime COMMAND ${emulated} $<TARGET_FILE:cuda_test> --gtest_filter=Runtime*:LentMemory*:GridRounding*)
  add_test(NAME cuda_emulated_convolutions COMMAND ${emulated} $<TARGET_FILE:cuda_test> --gtest_filter=TensorCoreConv*:TensorCoreTiles*:TensorCoreBlocks*:*Mlp*:*ManyCausal*-*OpenSizes/Volume*:*OpenSizes/Deep:*OpenSizes/*Int8)
  add_test(NAME cuda_emulated_products
           COMMAND ${emulated} $<TARGET_FILE:cuda_test> --gtest_filter=TensorCore*-TensorCoreConv*:TensorCoreBlocks*:*Mlp*:TensorCoreTiles*:*ManyCausal*)
  # With few multiprocessors, each block works through several tiles.
  set_tests_properties(cuda_emulated_convolutions PROPERTIES ENVIRONMENT PACENOTE_EMULATED_MULTIPROCESSORS=4)
endif()

add_executable(cuda_layers ${PROJECT_SOURCE_DIR}/benchmarks/cuda_layers.cpp)
target_link_libraries(cuda_layers PRIVATE pn::cuda pn::onnx pn::precision)
