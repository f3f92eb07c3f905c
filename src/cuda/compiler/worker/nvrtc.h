// NVRTC, loaded at run time, and the messages that carry its work to a worker process. The worker links nothing else.
#pragma once

#include <dlfcn.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pn::cuda {

using Message = std::vector<std::string>;

/// A request is {source, options, header name, header text, ...}, with each option ended by a zero byte.
/// The reply is {machine code or, for a virtual architecture, PTX; log}. The code is empty if the source did not
/// compile.
class Nvrtc {
 public:
  /// Nothing if `path` is not such a library.
  static std::optional<Nvrtc> open(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr || dlsym(library, "nvrtcGetCUBIN") == nullptr) return std::nullopt;
    return Nvrtc(library);
  }

  /// Major and minor.
  [[nodiscard]] std::pair<int, int> version() const {
    std::pair<int, int> number;
    call("nvrtcVersion", &number.first, &number.second);
    return number;
  }

  [[nodiscard]] Message compile(const Message& request) const {
    std::vector<const char*> options;
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (size_t at = 0; at < request[1].size(); at = request[1].find('\0', at) + 1) options.push_back(&request[1][at]);
    for (size_t i = 2; i + 1 < request.size(); i += 2) {
      names.push_back(request[i].c_str());
      texts.push_back(request[i + 1].c_str());
    }
    void* program = nullptr;
    if (call("nvrtcCreateProgram", &program, request[0].c_str(), "kernel.cu", static_cast<int>(names.size()),
             texts.data(), names.data()) != 0) {
      return {"", "NVRTC could not start"};
    }
    const bool compiled = call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data()) == 0;
    Message reply{compiled ? fetch(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN") : "",
                  fetch(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog")};
    if (compiled && reply[0].empty()) reply[0] = fetch(program, "nvrtcGetPTXSize", "nvrtcGetPTX");
    call("nvrtcDestroyProgram", &program);
    return reply;
  }

 private:
  explicit Nvrtc(void* library) : library_(library) {}

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name))(arguments...);
  }

  std::string fetch(void* program, const char* measure, const char* copy) const {
    size_t size = 0;
    call(measure, program, &size);
    std::string bytes(size, '\0');
    if (size > 0) call(copy, program, bytes.data());
    return bytes;
  }

  void* library_;
};

/// False once the other side has gone.
inline bool send_message(int socket, const Message& message) {
  std::string bytes;
  const auto put = [&](uint64_t number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof number); };
  put(message.size());
  for (const std::string& part : message) {
    put(part.size());
    bytes += part;
  }
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = send(socket, &bytes[done], bytes.size() - done, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

inline std::optional<Message> receive_message(int socket) {
  const auto get = [&](void* into, size_t size) {
    for (size_t done = 0; done < size;) {
      const ssize_t count = recv(socket, static_cast<char*>(into) + done, size - done, 0);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      if (count > 0) done += count;
    }
    return true;
  };
  uint64_t size = 0;
  if (!get(&size, sizeof size)) return std::nullopt;
  Message message(size);
  for (std::string& part : message) {
    if (!get(&size, sizeof size)) return std::nullopt;
    part.resize(size);
    if (!get(part.data(), size)) return std::nullopt;
  }
  return message;
}

}  // namespace pn::cuda
