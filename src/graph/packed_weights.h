// Weights as op::PackedMatMul takes them.
#pragma once

#include "graph/ops.h"
#include "graph/tensor.h"

namespace pn {

struct PackedWeights {
  op::PackedMatMul form;
  Tensor scales, codes;
  std::optional<Tensor> zeros;

  /// Whether the primitive takes a depth, bits and blocks such as these.
  static bool suits(int64_t depth, int64_t bits, int64_t block);
  /// From one code a byte [K, N], and the scales and any zeros [G, N]. Signed codes are moved to start at 0.
  static PackedWeights of_steps(op::PackedMatMul form, const Tensor& steps, const Tensor& scales,
                                const std::optional<Tensor>& zeros);
  /// Float weights [K, N], each rounded to the nearest step of its block. The scales have their type.
  static PackedWeights rounded(const Tensor& weights, int64_t bits);

  /// The primitive's inputs after the first.
  [[nodiscard]] std::vector<Tensor> operands() const;
  /// In FP32, [depth, N].
  [[nodiscard]] Tensor numbers(int64_t depth) const;
};

}  // namespace pn
