// Where NVRTC may be.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace pn::cuda {

/// The folders that pip gives NVIDIA's wheels, in the environment that holds this code. That is a module or a program
/// one folder below site-packages, or a program in the environment's bin/.
inline std::vector<std::filesystem::path> wheel_folders() {
  namespace fs = std::filesystem;
  std::error_code error;
  std::vector<fs::path> homes{fs::read_symlink("/proc/self/exe", error)};
  if (Dl_info info; dladdr(reinterpret_cast<void*>(&wheel_folders), &info) != 0) {
    homes.insert(homes.begin(), fs::absolute(info.dli_fname, error));
  }
  std::vector<fs::path> folders;
  for (const fs::path& home : homes) {
    std::vector<fs::path> sites{home.parent_path().parent_path()};
    for (const fs::directory_entry& entry : fs::directory_iterator(sites.front() / "lib", error)) {
      if (!entry.path().filename().string().starts_with("python3")) continue;
      sites.insert(sites.end(), {entry.path() / "site-packages", entry.path() / "dist-packages"});
    }
    for (const fs::path& site : sites) {
      folders.insert(folders.end(), {site / "nvidia/cu13/lib", site / "nvidia/cuda_nvrtc/lib"});
    }
  }
  return folders;
}

/// What to give dlopen, the best first. The toolkit comes before a wheel that some other package may have brought.
inline std::vector<std::string> nvrtc_candidates(int newest_major) {
  std::vector<std::filesystem::path> folders{""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* home = std::getenv(variable)) folders.push_back(std::filesystem::path(home) / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  for (const std::filesystem::path& folder : wheel_folders()) folders.push_back(folder);
  std::vector<std::string> candidates;
  for (int major = newest_major; major >= 12; --major) {
    const std::string name = "libnvrtc.so." + std::to_string(major);
    for (const std::filesystem::path& folder : folders) candidates.push_back(folder / name);
  }
  return candidates;
}

}  // namespace pn::cuda
