#include "cuda/runtime/device.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "base/error.h"
#include "cuda/runtime/driver.h"

namespace pn::cuda {
namespace {

struct TypicalDevice {
  int capability;
  const char* name;
  int multiprocessors;
  int shared_kilobytes;  // For one block.
  int megahertz, memory_gigabytes_per_second, cache_megabytes;
};

constexpr std::array<TypicalDevice, 11> kTypicalDevices{{
    {75, "Tesla T4", 40, 64, 1590, 320, 4},
    {80, "A100", 108, 163, 1410, 2039, 40},
    {86, "A10", 72, 99, 1695, 600, 6},
    {87, "Jetson AGX Orin", 16, 163, 1300, 205, 4},
    {89, "L4", 58, 99, 2040, 300, 48},
    {90, "H100", 132, 227, 1980, 3352, 50},
    {100, "B200", 148, 227, 1965, 8000, 126},
    {103, "B300", 148, 227, 1965, 8000, 126},
    {110, "Jetson AGX Thor", 20, 227, 1570, 273, 32},
    {120, "RTX PRO 6000", 188, 99, 2617, 1792, 128},
    {121, "DGX Spark", 48, 99, 2500, 273, 24},
}};

DeviceFacts facts_of(const TypicalDevice& typical, std::string_view architecture) {
  const int64_t shared_bytes = typical.shared_kilobytes * int64_t{1024};
  return {.name = typical.name,
          .architecture = std::string(architecture),
          .capability = typical.capability,
          .multiprocessors = typical.multiprocessors,
          .shared_bytes_per_block = shared_bytes,
          .shared_bytes_per_multiprocessor = shared_bytes + (typical.capability >= 80 ? 1024 : 0),
          .megahertz = typical.megahertz,
          .memory_gigabytes_per_second = typical.memory_gigabytes_per_second,
          .cache_megabytes = typical.cache_megabytes};
}

int device_count() {
  int count = 0;
  return driver().cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

/// cuBLAS and cuDNN load the driver by this name, whatever PACENOTE_CUDA_DRIVER says.
bool driver_is_libcuda() {
  const char* chosen = std::getenv("PACENOTE_CUDA_DRIVER");
  return chosen == nullptr ||
         dlopen(chosen, RTLD_LAZY | RTLD_NOLOAD) == dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
}

}  // namespace

bool DeviceFacts::runs(const DeviceFacts& target) const {
  if (!target.is_portable()) return architecture == target.architecture;
  return capability >= target.capability && shared_bytes_per_block >= target.shared_bytes_per_block;
}

std::string unavailable_reason() {
  if (!driver_problem().empty()) return driver_problem();
  return device_count() == 0 ? "the NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES" : "";
}

DeviceFacts device_facts(int device) {
  if (const int count = device_count(); device < 0 || device >= count) {
    fail("There is no GPU number {}: this machine has {}, numbered from 0.", device, count);
  }
  CUdevice handle = 0;
  check(driver().cuDeviceGet(&handle, device), "be found");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, handle), "describe itself");
    return value;
  };
  // These only steer estimates, so one that a driver does not state is 0.
  const auto estimated = [&](CUdevice_attribute which) {
    int value = 0;
    return driver().cuDeviceGetAttribute(&value, which, handle) == CUDA_SUCCESS ? value : 0;
  };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, handle), "describe itself");
  const int capability = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (capability < 75) {
    fail("GPU {} ({}) is sm_{}, and sm_75 is the oldest supported. Use the CPU back end.", device, name.data(),
         capability);
  }
  return {.name = name.data(),
          .architecture = fmt::format("sm_{}", capability),
          .capability = capability,
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .shared_bytes_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          .megahertz = estimated(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000,
          .memory_gigabytes_per_second = static_cast<int>(2e-6 * estimated(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                                                          estimated(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8),
          .cache_megabytes = estimated(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE) >> 20,
          .has_nvidia_driver = driver_is_libcuda()};
}

DeviceFacts facts_for(std::string_view architecture) {
  if (architecture == "ampere+") return facts_of({80, "any GPU from Ampere on", 72, 99, 1695, 600, 6}, architecture);
  std::string known;
  for (const TypicalDevice& typical : kTypicalDevices) {
    for (const std::string_view kind : {"sm", "compute"}) {
      if (architecture == fmt::format("{}_{}", kind, typical.capability)) return facts_of(typical, architecture);
    }
    known += fmt::format("sm_{}, ", typical.capability);
  }
  fail("There is no GPU architecture '{}'. Choose one of {}the same with compute_ for sm_, or ampere+.", architecture,
       known);
}

}  // namespace pn::cuda
