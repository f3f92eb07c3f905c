// Maps of one shape that a kernel takes along after its own unit, whether they follow from it or only stand beside it.
#pragma once

#include "cuda/lower/kernel_writer.h"

namespace pn::cuda {

struct MapRun {
  std::span<const Unit> units;  // The kernel's own, then the Maps.

  /// The longest of at most so many units in which each element needs only the same element of the earlier ones.
  static MapRun longest(const Context& context, int64_t position, int64_t most_units);

  /// Makes room for the results that later kernels read.
  void allocate(Lowering& lowering, const Shape& order) const;
  /// Computes the Maps from the first unit's `results`, and stores what was allocated.
  void write(KernelWriter& writer, const Context& context, const Lanes& lanes, Scalars results) const;

 private:
  [[nodiscard]] bool is_stored(const Context& context, const Unit& unit) const;
};

}  // namespace pn::cuda
