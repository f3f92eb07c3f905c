// A streaming summary of one value, of fixed size.
#pragma once

#include <limits>

#include "graph/tensor.h"

namespace pn::precision {

struct Statistics {
  static constexpr int kBins = 2048;

  float lowest = std::numeric_limits<float>::infinity();  // Of the finite elements.
  float highest = -std::numeric_limits<float>::infinity();
  /// kBins equal bins over [-reach, reach). The reach is a power of two, so that growing it merges whole bins.
  float reach = 0;
  std::vector<double> histogram;
  /// The sum for each position on axis 1, and how many elements each holds. Empty below rank 3.
  std::vector<double> channel_sums;
  double channel_count = 0;

  /// Takes an FP32 tensor.
  void add(const Tensor& tensor);
  [[nodiscard]] float magnitude() const;

  PN_FIELDS(lowest, highest, reach, histogram, channel_sums, channel_count)
};

}  // namespace pn::precision
