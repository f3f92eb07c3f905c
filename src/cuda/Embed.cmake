# Writes OUTPUT, which defines what runtime/embedded.h declares from the files HEADERS and WORKER.

function(string_view_of path result)
  file(READ ${path} digits HEX)
  file(SIZE ${path} size)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
  set(${result} "{\"${escaped}\", ${size}}" PARENT_SCOPE)
endfunction()

set(entries "")
foreach(header ${HEADERS})
  cmake_path(GET header FILENAME name)
  string_view_of(${header} text)
  string(APPEND entries "      {\"kernels/${name}\", ${text}},\n")
endforeach()
string_view_of(${WORKER} worker)

file(WRITE ${OUTPUT} "#include \"cuda/runtime/embedded.h\"
namespace pn::cuda {
std::vector<EmbeddedFile> embedded_kernel_headers() {
  return {
${entries}  };
}
std::string_view embedded_nvrtc_worker() { return ${worker}; }
}
")
