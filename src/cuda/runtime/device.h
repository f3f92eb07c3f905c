// What the compiler needs to know about a GPU.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pn::cuda {

/// How a GPU differs from the H100 that the cost models are fitted to. Rates are for one cycle of one multiprocessor,
/// and all but the last are percentages of that GPU's.
struct Pace {
  int memory = 100, cache = 100;  // Bytes read.
  int products = 100;             // Of mma.sync.
  int launch = 100;               // The cycles from one kernel to the next, where they do not overlap.
  int cache_megabytes = 50;

  /// For a kernel that moves this many bytes.
  [[nodiscard]] double traffic(double bytes) const {
    return (bytes > 0.5e6 * cache_megabytes ? memory : cache) / 100.0;
  }
};

struct DeviceFacts {
  std::string name;
  /// "sm_90" is machine code for one kind of GPU. "compute_80" and "ampere+" are PTX, which later ones run too.
  std::string architecture;
  int capability = 0;  // Of the instructions that kernels may use: 90.
  int multiprocessors = 0;
  int64_t shared_bytes_per_block = 0;  // The most that a kernel may ask for.
  int64_t shared_bytes_per_multiprocessor = 0;
  int megahertz = 0, memory_gigabytes_per_second = 0, cache_megabytes = 0;  // The peaks that its maker states.
  Pace pace;  // The back end sets it for each build (cuda/lower/pace.h).

  bool multiplies_bf16 = capability >= 80;  // And TF32.
  bool multiplies_fp8 = capability >= 89;
  bool has_clusters = capability >= 90;
  bool has_dependent_launch = capability >= 90;
  bool has_warpgroups = architecture == "sm_90";  // No later GPU has these instructions.
  /// False under a stand-in for libcuda. NVIDIA's libraries cannot use its contexts, and its times are not a GPU's.
  bool has_nvidia_driver = true;

  /// With NVRTC 12.3, only the warpgroups do.
  [[nodiscard]] bool has_fp8() const { return multiplies_fp8 || has_warpgroups; }
  [[nodiscard]] bool is_portable() const { return !architecture.starts_with("sm_"); }
  /// Whether this GPU runs what was compiled for `target`.
  [[nodiscard]] bool runs(const DeviceFacts& target) const;
};

/// Empty if there is a driver and at least one GPU, else the reason why not and the remedy.
std::string unavailable_reason();

/// Throws Error if there is no such device, or if it is older than sm_75.
DeviceFacts device_facts(int device);

/// The facts of a typical GPU of this architecture; needs no driver. Throws Error for an unknown one.
DeviceFacts facts_for(std::string_view architecture);

}  // namespace pn::cuda
