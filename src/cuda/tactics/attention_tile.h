// The blocks of kernels/attention_tile.cuh.
#pragma once

#include "cuda/tactics/attention_layer.h"

namespace pn::cuda {

struct AttentionTile {
  int64_t row_warps, key_warps, keys_per_warp;
  int64_t slice;  // Columns of v for one block.

  [[nodiscard]] int64_t chunk() const { return key_warps * keys_per_warp; }
  /// Of results, that a thread stores at once.
  [[nodiscard]] int64_t vector() const { return slice >= 16 * key_warps ? 8 : 4; }
  [[nodiscard]] std::string name(std::string_view family) const;
  /// `at` is the layer, or the layer at some sizes.
  [[nodiscard]] Geometry geometry(const AttentionSizes& layer, const AttentionSizes& at) const;
  /// `further_cycles` are what a warp spends on each key beyond plain attention's.
  [[nodiscard]] double microseconds(const AttentionSizes& layer, const DeviceFacts& device, SymbolValues values,
                                    double further_cycles = 0) const;
  void write_constants(KernelWriter& writer) const;
  bool operator==(const AttentionTile&) const = default;
};

/// Those that are worth trying, whether or not they fit in shared memory.
std::vector<AttentionTile> attention_tiles(const AttentionSizes& layer, const SizeClass& sizes);

/// Writes queries(head) and query_stride(), or the same for operand 1 or 2, which `place` holds in rows. `start` is
/// where the head begins within that view.
void write_operand(KernelWriter& writer, size_t operand, const Placement& place, DType type, const Index& start);

}  // namespace pn::cuda
