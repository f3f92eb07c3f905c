// A tactic offers ways to compute a unit, or a run of units. Estimates pick the default; the tuner may pick any.
#pragma once

#include "cuda/lower/kernel_writer.h"

namespace pn::cuda {

struct Candidate {
  /// Its value in routes, such as "gemm.64x32s4": letters, digits and dots, the tactic's name first.
  std::string name;
  /// Estimated time in a chain of dependent launches, where a kernel that does nothing takes kLaunchMicroseconds.
  double microseconds = 0;
  /// Allocates the results and launches the kernels. All earlier units have been stored by then.
  std::function<void(Lowering&)> emit;
  int64_t units = 1;
  /// An engine that uses it needs more than the driver, so only a measurement or a route can choose it.
  bool needs_library = false;
  /// So many like it run side by side, each on its share of the GPU, and `microseconds` is its share of their time.
  int64_t sharers = 1;
};

inline constexpr double kLaunchMicroseconds = 1.1;

/// Appends the candidates, if any, that start with the unit at `position`. Runs for every unit of every build, so it
/// must be quick (see BuildCache::memoised) and leave the writing of code to Candidate::emit.
using Tactic = void (*)(const Context& context, int64_t position, std::vector<Candidate>& candidates);

/// A constant of this type registers a tactic.
struct RegisterTactic {
  explicit RegisterTactic(Tactic tactic);
};

/// The time of a kernel that only moves `bytes`, and issues `instructions` over all its threads.
double streaming_microseconds(const DeviceFacts& device, double bytes, double instructions = 0);

/// Whether the device has them, and the route allows them.
bool has_clusters(const Context& context);

/// A cluster lies within one group of multiprocessors, and what does not fill a cluster there stays idle.
inline int64_t multiprocessors_for_clusters(const DeviceFacts& device, int64_t blocks_in_cluster) {
  constexpr int64_t kInGroup = 18;
  if (blocks_in_cluster <= 2) return device.multiprocessors;
  const int64_t idle = kInGroup % blocks_in_cluster;
  return std::max<int64_t>(
      idle > 2 ? device.multiprocessors * (kInGroup - idle) / kInGroup : device.multiprocessors * 10 / 11, 1);
}

/// Every tactic's candidates, for each unit.
std::vector<std::vector<Candidate>> collect_candidates(const Context& context);

}  // namespace pn::cuda
