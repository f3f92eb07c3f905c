# The execution provider for ONNX Runtime. It needs only headers: the runtime that loads it hands over its functions.
find_path(PACENOTE_ONNXRUNTIME_HEADERS core/providers/utils/ort_graph_to_proto.h
          HINTS ${PROJECT_SOURCE_DIR}/.deps/onnxruntime PATH_SUFFIXES include/onnxruntime onnxruntime
          DOC "The folder that holds core/ of ONNX Runtime 1.24 or later")
if(NOT PACENOTE_ONNXRUNTIME_HEADERS)
  message(STATUS "ONNX Runtime's headers were not found (scripts/setup adds them): building without its provider")
  add_library(pn_provider_all INTERFACE)
  add_library(pn::provider ALIAS pn_provider_all)
  return()
endif()

pacenote_module(provider USES on_demand)
target_link_libraries(pn_provider PRIVATE pn_onnx_schema)
target_compile_definitions(pn_provider PRIVATE ORT_API_MANUAL_INIT PACENOTE_VERSION="${PROJECT_VERSION}")
# The name under which ONNX Runtime's converter includes the schema.
file(CONFIGURE OUTPUT include/onnx/onnx_pb.h CONTENT "#include <onnx.pb.h>\n")
target_include_directories(pn_provider SYSTEM PRIVATE ${PACENOTE_ONNXRUNTIME_HEADERS} ${CMAKE_CURRENT_BINARY_DIR}/include)

# So libpacenote is itself the plugin library.
target_link_libraries(pacenote_library PRIVATE pn::provider)
