// What the compiler needs to know about a GPU.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pn::cuda {

struct DeviceFacts {
  std::string name;
  std::string architecture;  // "sm_90"
  int capability = 0;        // 90
  int multiprocessors = 0;
  int64_t shared_bytes_per_block = 0;  // The most that a kernel may ask for.
  int64_t shared_bytes_per_multiprocessor = 0;
};

/// Empty if there is a driver and at least one GPU, else the reason why not.
std::string unavailable_reason();

/// Throws Error if there is no such device, or if it is older than sm_75.
DeviceFacts device_facts(int device);

/// The facts of a typical GPU of this architecture; needs no driver. Throws Error for an unknown one.
DeviceFacts facts_for(std::string_view architecture);

}  // namespace pn::cuda
