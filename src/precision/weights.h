// Weights in a narrower type. While a result is alive it is given out again, so that builds share their weights and a
// back end's caches of them stay valid.
#pragma once

#include "graph/graph.h"

namespace pn::precision {

/// FP32 weights as FP16 or BF16.
Tensor narrowed(const Tensor& weights, DType type);

struct QuantizedWeights {
  Tensor steps;
  Quantization quantization;

  /// The FP32 numbers that they stand for.
  [[nodiscard]] Tensor numbers() const;
};

/// FP32 weights as symmetric INT8 or FP8, with a scale for each position on `axis`. Weights that were quantised before
/// keep their own steps, and lose nothing.
QuantizedWeights quantized(const Tensor& weights, int64_t axis, DType type);

}  // namespace pn::precision
