// One or two matrix products of one input, perhaps after its norm, as kernels/thin_product.cuh computes them.
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

struct ThinLayer {
  /// Those that start with the unit at `position`.
  static std::vector<ThinLayer> starting_at(const Context& context, int64_t position);

  std::span<const Unit> units;
  bool normalizes = false;
  DType type = DType::F16;  // Of the input, as multiplied.
  Size rows;
  int64_t depth = 0, channels = 0;
  std::optional<op::PackedMatMul> packed;
  bool has_zeros = false;
  int64_t vector = 8;  // As in ProductPacking.

  [[nodiscard]] std::span<const Unit> products() const { return units.subspan(normalizes ? 1 : 0); }
  [[nodiscard]] int64_t matrices() const { return std::ssize(products()); }
  [[nodiscard]] bool uses_tensor_cores() const { return !packed || type == DType::F16; }
  [[nodiscard]] int64_t weight_bits() const { return packed ? packed->bits : 8 * size_of(type); }
  [[nodiscard]] int64_t weight_bytes() const { return matrices() * channels * depth * weight_bits() / 8; }
  /// With the padding of ProductPacking.
  [[nodiscard]] int64_t columns() const { return packed ? channels : round_up(channels, 4 * vector); }
};

struct ThinTile {
  int64_t rows, slabs, column_warps, depth_warps;
  bool stages = false;  // Whether the input goes through shared memory.
  int64_t blocks = 0;   // That share out the column tiles.

  [[nodiscard]] int64_t columns() const { return 16 * slabs * column_warps; }
  [[nodiscard]] int64_t threads() const { return 32 * column_warps * depth_warps; }
  [[nodiscard]] int64_t column_tiles(const ThinLayer& layer) const { return ceil_div(layer.columns(), columns()); }
  /// The blocks that a multiprocessor's registers must hold.
  [[nodiscard]] int64_t resident() const;
  /// Of a warp.
  [[nodiscard]] int64_t steps(const ThinLayer& layer) const {
    return ceil_div(layer.depth * layer.weight_bits() / 8, 64 * depth_warps);
  }
  /// The steps whose weights a lane holds.
  [[nodiscard]] int64_t ahead(const ThinLayer& layer) const;
  /// In elements. Neighbouring rows lie in different banks.
  [[nodiscard]] static int64_t staged_pitch(const ThinLayer& layer) {
    return round_up(layer.depth, 64) + 64 / size_of(layer.type);
  }
  [[nodiscard]] int64_t shared_bytes(const ThinLayer& layer) const {
    return (blocks < column_tiles(layer) ? 8 : 4) * depth_warps * layer.matrices() * rows * (columns() + 4) + 288 +
           (stages ? rows * staged_pitch(layer) * size_of(layer.type) : 0);
  }
  [[nodiscard]] std::string name(const ThinLayer& layer) const {
    return fmt::format("thin{}.{}x{}.k{}", layer.units.size(), rows, columns(), depth_warps);
  }
};

void emit_thin_product(Lowering& lowering, const ThinLayer& layer, const ThinTile& tile);

}  // namespace pn::cuda
