// Turns steps over buffers into launches over addresses: the true dependencies, and an arena that respects them.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda {

/// Gathers the size classes of a graph, which share kernels and constants. The kernels are left to compile.
class ProgramBuilder {
 public:
  /// For any class of the graph.
  explicit ProgramBuilder(const Context& context);

  void add_schedule(const Lowering& lowering);
  /// Adds a step to a program that is only timed, with each of its activations somewhere in the arena.
  void add_trial(const Lowering& lowering, const Step& step);

  Program program;

 private:
  /// `place_of` gives the places of buffers in the arena and among the constants.
  Launch& add_launch(const Lowering& lowering, const Step& step, const std::function<Pointer(BufferId)>& place_of);
  Pointer place_constant(const Buffer& buffer);

  std::unordered_map<std::string, int32_t> kernel_of_;
  std::map<std::tuple<const void*, int64_t, std::string>, int32_t> constant_of_;
  std::unordered_map<std::string, int64_t> words_at_;  // In the last schedule.
};

/// Whether kernels start while their producers still run.
bool starts_early(const Context& context);

/// For a graph of one class.
Program schedule(const Lowering& lowering);

}  // namespace pn::cuda
