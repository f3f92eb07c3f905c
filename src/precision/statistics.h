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
  /// The same in parts: more elements for the range alone; an even spread of them; and the sums over all but axis 1 of
  /// a tensor in which each position there holds `count`.
  void widen(std::span<const float> values);
  void add_spread(std::span<const float> values, int64_t step = 1);
  void add_channel_sums(std::span<const double> sums, double count);
  [[nodiscard]] float magnitude() const;
  [[nodiscard]] double bin_centre(int bin) const { return (bin + 0.5 - kBins / 2.0) * reach * 2 / kBins; }

  PN_FIELDS(lowest, highest, reach, histogram, channel_sums, channel_count)
};

/// Of a tensor with so many elements, the histogram counts those this far apart.
int64_t counting_step(int64_t count);

/// The largest finite magnitude in an FP32 tensor, or 0.
float largest_magnitude(const Tensor& tensor);

}  // namespace pn::precision
