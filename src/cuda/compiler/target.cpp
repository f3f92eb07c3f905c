#include "cuda/compiler/target.h"

#include <cstdlib>
#include <mutex>

#include "base/log.h"
#include "cuda/compiler/compile_workers.h"
#include "cuda/runtime/driver.h"

namespace pn::cuda {
namespace {

BuildTarget named_target(int device, const std::string& architecture) {
  BuildTarget target{facts_for(architecture)};
  if (!unavailable_reason().empty()) return target;
  const DeviceFacts present = device_facts(device);
  target.runs_here = present.runs(target.facts);
  // Machine code for a named GPU is the same wherever it is built. Portable code has no one GPU, so it suits this one.
  target.is_this_gpu = target.runs_here && target.facts.is_portable();
  if (target.is_this_gpu) {
    target.facts.name = present.name;
    target.facts.has_nvidia_driver = present.has_nvidia_driver;
    target.facts.multiprocessors = present.multiprocessors;
    target.facts.shared_bytes_per_multiprocessor = present.shared_bytes_per_multiprocessor;
    target.facts.megahertz = present.megahertz;
    target.facts.memory_gigabytes_per_second = present.memory_gigabytes_per_second;
    target.facts.cache_megabytes = present.cache_megabytes;
  }
  return target;
}

}  // namespace

BuildTarget build_target(int device, std::string architecture) {
  if (const char* usual = std::getenv("PACENOTE_CUDA_ARCH"); usual != nullptr && architecture.empty())
    architecture = usual;
  BuildTarget target =
      architecture.empty() ? BuildTarget{device_facts(device), true, true} : named_target(device, architecture);
  if (!has_nvrtc()) return target;
  const auto [major, minor] = nvrtc_version();
  if (major == 12 && minor < 4) target.facts.multiplies_fp8 = false;
  if (target.facts.has_warpgroups && major == 12 && minor < 3) {
    target.facts.has_warpgroups = false;
    static std::once_flag once;
    std::call_once(once, [] {
      log::warning("The fastest kernels for this GPU need NVRTC 12.3 or later. Run `pip install 'pacenote[cuda12]'`.");
    });
  }
  return target;
}

}  // namespace pn::cuda
