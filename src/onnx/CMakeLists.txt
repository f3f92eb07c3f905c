find_package(Protobuf REQUIRED GLOBAL)

# The schema of the onnx wheel is newer than a distribution's, so it is tried first.
if(NOT PACENOTE_ONNX_SCHEMA)
  find_package(Python QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0])"
    OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_file(PACENOTE_ONNX_SCHEMA onnx.proto HINTS ${wheel} PATH_SUFFIXES onnx REQUIRED
    DOC "ONNX's onnx.proto, from `pip install onnx` or libonnx-dev")
endif()
set(schema ${CMAKE_CURRENT_BINARY_DIR}/schema)
configure_file(${PACENOTE_ONNX_SCHEMA} ${schema}/onnx.proto COPYONLY)
add_custom_command(OUTPUT ${schema}/onnx.pb.cc ${schema}/onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:${schema} -I${schema} ${schema}/onnx.proto
  DEPENDS ${schema}/onnx.proto)
add_library(pn_onnx_schema STATIC ${schema}/onnx.pb.cc)
target_include_directories(pn_onnx_schema SYSTEM PUBLIC ${schema})
target_link_libraries(pn_onnx_schema PUBLIC protobuf::libprotobuf-lite)
target_compile_options(pn_onnx_schema PRIVATE -O1 -w)

pacenote_module(onnx USES reference)
target_link_libraries(pn_onnx PRIVATE pn_onnx_schema)
target_link_libraries(pn_onnx_all INTERFACE $<LINK_ONLY:pn_onnx_schema>)
