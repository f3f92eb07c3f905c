// How a convolution's windows meet its padding. Kernels pad with zero bytes, so where the input has a zero point, each
// way in which a window can be clipped needs a bias of its own.
#pragma once

#include <array>

#include "graph/graph.h"

namespace pn::cuda {

/// One spatial axis.
struct ProductAxis {
  Size input = 1, output = 1;
  int64_t filter = 1, stride = 1, dilation = 1, pad_before = 0, pad_after = 0;

  [[nodiscard]] int64_t reach() const { return (filter - 1) * dilation; }
  /// The most taps of one window that lie in the padding before the input, and after it.
  [[nodiscard]] int64_t clipped_before() const { return std::min(filter, ceil_div(pad_before, dilation)); }
  [[nodiscard]] int64_t clipped_after() const;
  [[nodiscard]] bool may_clip_both_ends() const { return input.low() < reach(); }
  /// Windows that are clipped alike form a zone.
  [[nodiscard]] int64_t zones() const {
    return clipped_before() + 1 + clipped_after() * (may_clip_both_ends() ? clipped_before() + 1 : 1);
  }
};

/// A kernel keeps the biases of all zones in shared memory.
inline constexpr int64_t kMostZones = 81;

/// Of a Conv: z, y and x. Those that it lacks have one element.
std::array<ProductAxis, 3> axes_of(const Graph& graph, const Node& convolution);

inline int64_t zones_of(const std::array<ProductAxis, 3>& axes) {
  return axes[0].zones() * axes[1].zones() * axes[2].zones();
}

}  // namespace pn::cuda
