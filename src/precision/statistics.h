// A streaming summary of one value, of fixed size.
#pragma once

#include <limits>

#include "graph/tensor.h"

namespace pn::precision {

struct Statistics {
  static constexpr int kBins = 2048;

  float lowest = std::numeric_limits<float>::infinity();  // Of the finite elements.
  float highest = -std::numeric_limits<float>::infinity();
  /// kBins equal bins over [-reach, reach). The reach is a power of two, so that growing it merges whole bins. Of a
  /// large tensor, an even spread of the elements is counted.
  float reach = 0;
  std::vector<uint32_t> histogram;
  /// The sum for each position on axis 1, and how many elements each holds. Empty below rank 3, and where the
  /// samples differ on that axis.
  std::vector<double> channel_sums;
  double channel_count = 0;

  /// Takes an FP32 tensor.
  void add(const Tensor& tensor);
  [[nodiscard]] float magnitude() const;
  [[nodiscard]] double bin_centre(int bin) const { return (bin + 0.5 - kBins / 2.0) * reach * 2 / kBins; }

  PN_FIELDS(lowest, highest, reach, histogram, channel_sums, channel_count)
};

/// The largest finite magnitude in an FP32 tensor, or 0.
float largest_magnitude(const Tensor& tensor);

}  // namespace pn::precision
