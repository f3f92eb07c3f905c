// A program's launches with real addresses in them, and the two ways to start them: one by one, or as a CUDA graph.
#pragma once

#include "cuda/runtime/libraries.h"
#include "cuda/runtime/residents.h"
#include "cuda/runtime/schedule_sizes.h"

namespace pn::cuda {

/// Where all that a schedule's launches point to lies.
struct Addresses {
  const Residents* residents = nullptr;
  const ScheduleSizes* sizes = nullptr;
  std::byte* arena = nullptr;
  Shape offsets;                  // Of its buffers.
  std::vector<std::byte*> ports;  // The inputs and then the outputs: the session's own, or what a caller has lent.
  size_t input_count = 0;
  std::byte* report = nullptr;
  std::byte* table = nullptr;

  /// Without the pointer's offset.
  [[nodiscard]] std::byte* start_of(const Pointer& pointer) const;
};

class BoundLaunch {
 public:
  /// The launch and the kernel must outlive it.
  BoundLaunch(const Launch& launch, const Kernel& kernel, const Addresses& addresses);
  BoundLaunch(BoundLaunch&&) = default;

  /// Takes up the present ports, which must not have changed for a library call. True if any differs.
  bool follow(const Addresses& addresses);
  void start(CUstream stream) const;
  /// Gives its present arguments to the node that add_to() made. Replays that have begun keep the old ones.
  [[nodiscard]] CUresult update(CUgraphExec graph, CUgraphNode node) const;
  [[nodiscard]] CUgraphNode add_to(CUgraph graph, std::span<const CUgraphNode> after) const;
  /// Only two kernels of our own can overlap.
  [[nodiscard]] bool overlaps(const BoundLaunch& earlier) const {
    return launch_.starts_early && !call_ && !earlier.call_;
  }

 private:
  [[nodiscard]] CUDA_KERNEL_NODE_PARAMS node_parameters() const;
  [[nodiscard]] CUgraphNode capture_into(CUgraph graph, std::span<const CUgraphNode> after) const;
  [[nodiscard]] bool has_clusters() const { return launch_.cluster != std::array<uint32_t, 3>{1, 1, 1}; }

  const Launch& launch_;
  CUfunction function_;
  std::vector<CUtensorMap> values_;  // A slot of this type has room for any argument.
  std::vector<void*> addresses_;     // What each of them points to.
  std::vector<void*> arguments_;
  BoundCall call_;
};

struct GraphNode {
  const BoundLaunch* launch;
  std::vector<int32_t> after;  // Earlier nodes.
};

/// Each node after the one before it.
std::vector<GraphNode> chain_of(const std::vector<const BoundLaunch*>& launches);

/// Drops each dependency that others imply.
void drop_implied_dependencies(std::vector<GraphNode>& nodes);

struct Replay {
  Owned<CUgraph> graph;
  std::vector<CUgraphNode> nodes;
  Owned<CUgraphExec> executable;
};

/// Throws Error if the driver refuses the graph, or if the graph does not hold every node.
Replay instantiate_graph(const std::vector<GraphNode>& nodes, CUstream stream);

/// Times work on a stream by the device's clock.
class Stopwatch {
 public:
  explicit Stopwatch(CUstream stream) : stream_(stream) {}

  void start() const { check(driver().cuEventRecord(start_.get(), stream_), "record an event"); }
  void stop() const { check(driver().cuEventRecord(stop_.get(), stream_), "record an event"); }
  /// Waits for the stop.
  [[nodiscard]] double milliseconds() const;
  /// The shortest of some replays.
  [[nodiscard]] double best_of(int runs, CUgraphExec graph) const;

 private:
  CUstream stream_;
  Owned<CUevent> start_ = create_event(), stop_ = create_event();
};

}  // namespace pn::cuda
