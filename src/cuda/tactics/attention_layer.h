// Attention as the fused tactics see it, and the parts of a Spec that their kernels share.
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

/// Two products with a softmax between them.
struct AttentionSizes {
  const Unit* unit = nullptr;  // That gives the result.
  DType type = DType::F16;
  Sizes batch;  // The result's axes before the last two.
  Size heads;   // Their product.
  Size queries, keys;
  int64_t depth = 0, width = 0;

  [[nodiscard]] bool suits_tensor_cores(const DeviceFacts& device) const {
    return type == DType::F16 || (type == DType::BF16 && device.multiplies_bf16);
  }
  /// With numbers for its sizes, none of them 0: for estimates.
  [[nodiscard]] AttentionSizes at(SymbolValues values) const;
  /// Element, query_count(), key_count(), kDepth and kWidth.
  void write_sizes(KernelWriter& writer) const;
  /// finish(head, row, vector, result), for blocks of `slice` columns in vectors of `vector`.
  void write_finish(KernelWriter& writer, int64_t slice, int64_t vector) const;
  /// `count` elements from column `first` of the matrix `head` and its `row`, in a tensor with these batch axes.
  [[nodiscard]] Lanes lanes(const Sizes& axes, const Index& first, int64_t count) const;
};

struct AttentionLayer : AttentionSizes {
  /// Nothing unless the unit is attention with fixed widths, in at most 32 bits.
  static std::optional<AttentionLayer> of(const Context& context, const Unit& unit);

  Size heads_in_batch;  // In one of its entries.
  Size mask_rows;       // 1 if all queries share one, and 0 without a mask.
  /// Where this many query heads in a row share a head of keys and values, those are [B, H / group, 1, T, D].
  int64_t group = 1;
  std::array<ValueId, 3> operands{};  // The queries, keys and values.

  [[nodiscard]] bool is_masked() const { return mask_rows != 0; }
  /// Whether to look for chunks of keys that need no mask, or that the mask hides, as a causal or padding one does.
  [[nodiscard]] bool is_worth_skipping(const SizeClass& sizes) const { return is_masked() && sizes.most(keys) > 192; }

  /// Allocates the result, and gives q, k and v with four axes and aligned rows.
  std::array<Placement, 3> place(Lowering& lowering) const;
  /// Its sizes, and scale().
  void write_constants(KernelWriter& writer) const;
  /// mask(head, row, run), for the `count` keys from run * count on. `count` divides the keys.
  void write_mask(KernelWriter& writer, int64_t count) const;
  /// With four axes and all the keys.
  [[nodiscard]] Sizes mask_shape(const Graph& graph) const;
  /// reach(head, tile), which gives the MaskReach of a tile of 64 queries.
  void write_reach(KernelWriter& writer, Lowering& lowering) const;
};

}  // namespace pn::cuda
