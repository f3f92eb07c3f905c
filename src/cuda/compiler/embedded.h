// Files that the build copies into the library (see Embed.cmake).
#pragma once

#include <string_view>
#include <vector>

namespace pn::cuda {

struct EmbeddedFile {
  std::string_view name;  // As a kernel includes it: "kernels/ptx.cuh".
  std::string_view text;
};

std::vector<EmbeddedFile> embedded_kernel_headers();
/// The executable built from worker/main.cpp.
std::string_view embedded_nvrtc_worker();

}  // namespace pn::cuda
