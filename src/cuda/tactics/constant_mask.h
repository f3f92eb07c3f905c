// An attention mask that is made of constants, but is too large to have been folded.
#pragma once

#include "cuda/lower/lowering.h"

namespace pn::cuda {

class ConstantMask {
 public:
  static std::optional<ConstantMask> of(const Context& context, ValueId mask);

  /// After so many entries of the batch, it repeats.
  [[nodiscard]] int64_t period() const { return period_; }
  /// `count` whole rows of one matrix, in FP32.
  [[nodiscard]] Tensor rows(int64_t entry, int64_t head, int64_t first, int64_t count, int64_t keys) const;
  /// make(), which is kept for later builds.
  [[nodiscard]] Tensor remembered(const std::string& purpose, const std::function<Tensor()>& make) const;

 private:
  ConstantMask(const Context& context, ValueId mask) : context_(&context), mask_(mask) {}
  [[nodiscard]] std::optional<Tensor> leaf(ValueId value) const;
  bool collect(ValueId value, Writer& recipe);
  [[nodiscard]] Tensor part(ValueId value, const Shape& starts, const Shape& extents) const;

  const Context* context_;
  ValueId mask_;
  std::vector<Tensor> constants_;
  std::string recipe_;
  int64_t period_ = 1;
};

/// A small mask in FP16, in the order in which the lanes of kernels/attention.cuh hold its terms: [period, heads,
/// tiles of 16 queries, tiles of 16 keys, lanes, 8]. Nothing if FP16 would change the softmax. `shape` has four axes.
std::optional<Tensor> mask_fragments(const Context& context, ValueId mask, const Sizes& shape, int64_t padded_keys);

}  // namespace pn::cuda
