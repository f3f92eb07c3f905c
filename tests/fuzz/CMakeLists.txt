# libFuzzer programs, one for each module that reads users' files. scripts/fuzz builds them with Clang.
foreach(module onnx engine route)
  add_executable(${module}_fuzzer EXCLUDE_FROM_ALL ${module}_fuzzer.cpp)
  target_link_libraries(${module}_fuzzer PRIVATE pn::${module})
  target_link_options(${module}_fuzzer PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_libraries(engine_fuzzer PRIVATE pn::format1)
target_sources(onnx_fuzzer PRIVATE onnx_mutator.cpp)
target_link_libraries(onnx_fuzzer PRIVATE pn_onnx_schema)
