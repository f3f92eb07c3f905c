#include "backend/installed_gpu.h"

#include <cstdlib>
#include <fstream>

namespace pn {

bool has_nvidia_gpu(const std::filesystem::path& devices) {
  std::error_code error;
  for (const auto& device : std::filesystem::directory_iterator(devices, error)) {
    std::string vendor;
    std::string kind;
    std::ifstream(device.path() / "vendor") >> vendor;
    std::ifstream(device.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;  // Display controllers, 3-D ones among them.
  }
  return false;
}

bool gpus_are_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && (*visible == '\0' || *visible == '-');
}

}  // namespace pn
