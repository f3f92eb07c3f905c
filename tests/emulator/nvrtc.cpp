// NVRTC's interface over the host's compiler. The "machine code" is a shared library after its 8-byte size.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

namespace {

namespace fs = std::filesystem;

struct HostProgram {
  std::string source;
  std::map<std::string, std::string> headers;
  std::string code, log;
};

std::string contents_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

/// The name before the first parenthesis after __global__ that does not belong to an attribute.
std::string kernel_name(const std::string& source) {
  for (size_t end = source.rfind("__global__"); (end = source.find('(', end + 1)) != std::string::npos;) {
    const size_t start = source.find_last_of(" \n)", end) + 1;
    if (source[start] != '_') return source.substr(start, end - start);
  }
  return "";
}

}  // namespace

extern "C" {

/// The minor number follows the emulator's headers, so that cached kernels do too.
int nvrtcVersion(int* major, int* minor) {
  size_t digest = 0;
  for (const auto& file : fs::recursive_directory_iterator(PN_DEVICE_HEADERS)) {
    if (file.is_regular_file()) digest += std::hash<std::string>()(contents_of(file));
  }
  *major = 0;
  *minor = static_cast<int>(digest & 0x7fffffff);
  return 0;
}

int nvrtcCreateProgram(HostProgram** program, const char* source, const char*, int count, const char* const* texts,
                       const char* const* names) {
  *program = new HostProgram{source};
  for (int i = 0; i < count; ++i) (*program)->headers[names[i]] = texts[i];
  return 0;
}

int nvrtcCompileProgram(HostProgram* program, int, const char* const* options) {
  std::string folder = fs::temp_directory_path() / "emulated-kernel-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  fs::create_directories(folder + "/headers/kernels");
  for (const auto& [name, text] : program->headers) std::ofstream(fs::path(folder) / "headers" / name) << text;
  std::ofstream(folder + "/kernel.cpp") << program->source << "\nPN_EXPORT_KERNEL(" << kernel_name(program->source)
                                        << ")\n";
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&contents_of), &self);
  std::ostringstream command;
  command << "'" PN_HOST_COMPILER "' -std=c++20 -O1 -w -pipe -shared -fPIC -nostdlib -s -fno-exceptions -fno-rtti"
          << " -fno-gnu-unique -Wl,-Bsymbolic -fno-semantic-interposition -fno-strict-aliasing -fno-math-errno "
             "-fmax-errors=5"
          << " -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error"
          << " -D__CUDA_ARCH__=" << std::atoi(std::strchr(options[0], '_') + 1) * 10 << " -I'" PN_DEVICE_HEADERS "' -I'"
          << folder << "/headers' -include builtins.cuh '" << folder << "/kernel.cpp' '" << self.dli_fname << "' -o '"
          << folder << "/kernel.so' 2>'" << folder << "/log'";
  const int status = std::system(command.str().c_str());
  const std::string library = contents_of(folder + "/kernel.so");
  const uint64_t size = library.size();
  program->code = std::string(reinterpret_cast<const char*>(&size), sizeof size) + library;
  program->log = contents_of(folder + "/log");
  fs::remove_all(folder);
  return status == 0 ? 0 : 1;
}

int nvrtcGetCUBINSize(HostProgram* program, size_t* size) {
  *size = program->code.size();
  return 0;
}

int nvrtcGetCUBIN(HostProgram* program, char* code) {
  program->code.copy(code, program->code.size());
  return 0;
}

int nvrtcGetProgramLogSize(HostProgram* program, size_t* size) {
  *size = program->log.size();
  return 0;
}

int nvrtcGetProgramLog(HostProgram* program, char* log) {
  program->log.copy(log, program->log.size());
  return 0;
}

int nvrtcDestroyProgram(HostProgram** program) {
  delete *program;
  return 0;
}

}  // extern "C"
