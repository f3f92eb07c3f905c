# Writes OUTPUT, which defines what compiler/embedded.h declares from the files HEADERS and WORKER.

include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/StringViewOf.cmake)

set(entries "")
foreach(header ${HEADERS})
  cmake_path(GET header FILENAME name)
  string_view_of(${header} text)
  string(APPEND entries "      {\"kernels/${name}\", ${text}},\n")
endforeach()
string_view_of(${WORKER} worker)

file(WRITE ${OUTPUT} "#include \"cuda/compiler/embedded.h\"
namespace pn::cuda {
std::vector<EmbeddedFile> embedded_kernel_headers() {
  return {
${entries}  };
}
std::string_view embedded_nvrtc_worker() { return ${worker}; }
}
")
