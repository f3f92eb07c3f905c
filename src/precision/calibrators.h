// Chooses the 8-bit grid for a value from its statistics.
#pragma once

#include "graph/graph.h"
#include "precision/statistics.h"

namespace pn::precision {

enum class Calibrator : uint8_t { MinMax, Percentile, Entropy, LeastError };

/// Always holds zero.
struct Range {
  float low = 0, high = 0;
};

/// How a value is stored in 8 bits.
struct Grid {
  DType type = DType::I8;
  float scale = 1;
  int32_t zero_point = 0;

  [[nodiscard]] Quantization quantization() const { return {.scales = {scale}, .zero_point = zero_point}; }
  [[nodiscard]] Range range() const;
  bool operator==(const Grid&) const = default;
};

/// The part of the value's range that is worth a place on the grid. `type` is I8 or F8E4M3, which are symmetric, or U8.
Range calibrated_range(const Statistics& statistics, Calibrator calibrator, DType type);

Grid grid_over(Range range, DType type);

}  // namespace pn::precision
