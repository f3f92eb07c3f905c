// A product on AMX's tile registers. A panel already has the layout of their right-hand side. The instructions come
// from `Unit`, so that the tests can run this on a model of them:
//   load<T>(from, stride), store<T>(to, stride)  move the 16 rows of 64 bytes of tile T
//   multiply<Sums, Rows, Weights>()              adds 16 rows times 16 steps to 16 by 16 sums
#pragma once

#include "cpu/kernels/kernels.h"

namespace pn::cpu {
namespace {

constexpr int64_t kTileSide = 16;
constexpr int64_t kTileBlock = 2 * kTileSide;

struct TileSource {
  const std::byte* data;
  int64_t stride;
};

/// Whether that many offsets are a tile's side, each `stride` after the last.
inline bool fill_a_side(const int32_t* offsets, int64_t count, int64_t stride) {
  bool even = count >= kTileSide;
  for (int64_t i = 1; i < kTileSide && count >= kTileSide; ++i) even &= offsets[i] - offsets[i - 1] == stride;
  return even;
}

/// Computes blocks of up to 32 by 32 sums: in tiles 0 to 3, from rows in 4 and 5 and weights in 6 and 7.
template <class Unit>
class TileProduct {
 public:
  static constexpr int64_t kMostSteps = 4096;

  explicit TileProduct(const PanelProduct& product)
      : product_(product), step_bytes_((product.columns + kTileSide - 1) / kTileSide * 64) {
    for (int64_t step = 0; step < product.depth && step < kMostSteps; step += kTileSide) {
      is_adjacent_[step / kTileSide] = fill_a_side(product.depth_offsets + step, product.depth - step, 4);
      adjacent_steps_ += is_adjacent_[step / kTileSide] ? kTileSide : 0;
    }
  }

  /// Other products would spend their time on gathering, or fill too little of a tile.
  [[nodiscard]] bool suits() const {
    return product_.rows >= 8 && product_.depth <= kMostSteps && 2 * adjacent_steps_ >= product_.depth;
  }

  /// `sums` has 32 rows of 32, and those beyond the product's get any values.
  void multiply(int64_t row, int64_t column, float* sums) {
    const bool is_tall = product_.rows - row > kTileSide;
    if (product_.columns - column > kTileSide) {
      is_tall ? multiply_block<true, true>(row, column, sums) : multiply_block<false, true>(row, column, sums);
    } else {
      is_tall ? multiply_block<true, false>(row, column, sums) : multiply_block<false, false>(row, column, sums);
    }
  }

 private:
  /// Of tiles whose rows are gathered together, so that the stores are done when the first is loaded.
  static constexpr int64_t kRun = 8;

  [[nodiscard]] static int64_t within_side(int64_t count) { return count < kTileSide ? count : kTileSide; }

  template <bool Tall, bool Wide>
  void multiply_block(int64_t row, int64_t column, float* sums) {
    load_start<0>(row, column);
    if (Wide) load_start<1>(row, column + kTileSide);
    if (Tall) load_start<2>(row + kTileSide, column);
    if (Tall && Wide) load_start<3>(row + kTileSide, column + kTileSide);
    for (int64_t step = 0; step < product_.depth;) {
      TileSource upper[kRun];
      TileSource lower[kRun];
      find_rows(row, step, upper, gathered_[0]);
      if (Tall) find_rows(row + kTileSide, step, lower, gathered_[1]);
      for (int64_t i = 0; i < kRun && step < product_.depth; ++i, step += kTileSide) {
        const TileSource weights = find_weights(step, column, Wide ? 128 : 64);
        Unit::template load<4>(upper[i].data, upper[i].stride);
        Unit::template load<6>(weights.data, weights.stride);
        Unit::template multiply<0, 4, 6>();
        if (Wide) Unit::template load<7>(weights.data + 64, weights.stride);
        if (Wide) Unit::template multiply<1, 4, 7>();
        if (Tall) Unit::template load<5>(lower[i].data, lower[i].stride);
        if (Tall) Unit::template multiply<2, 5, 6>();
        if (Tall && Wide) Unit::template multiply<3, 5, 7>();
      }
    }
    Unit::template store<0>(sums, kTileBlock * 4);
    if (Wide) Unit::template store<1>(sums + kTileSide, kTileBlock * 4);
    if (Tall) Unit::template store<2>(sums + kTileSide * kTileBlock, kTileBlock * 4);
    if (Tall && Wide) Unit::template store<3>(sums + kTileSide * kTileBlock + kTileSide, kTileBlock * 4);
  }

  template <int Tile>
  void load_start(int64_t row, int64_t column) {
    const float* start = product_.start + row * product_.start_stride + column;
    const int64_t rows = within_side(product_.rows - row);
    if (rows == kTileSide || product_.start_stride == 0)
      return Unit::template load<Tile>(start, product_.start_stride * 4);
    for (int64_t r = 0; r < rows; ++r) __builtin_memcpy(gathered_[0][0][r], start + r * product_.start_stride, 64);
    Unit::template load<Tile>(gathered_[0][0], 64);
  }

  /// For a run of tiles. They are read in place where the rows are evenly spaced and the steps adjacent.
  void find_rows(int64_t row, int64_t step, TileSource* found, std::byte (*room)[kTileSide][64]) const {
    const int32_t* rows = product_.row_offsets + row;
    const int64_t count = within_side(product_.rows - row);
    const bool are_even = count == kTileSide && fill_a_side(rows, count, int64_t{rows[1]} - rows[0]);
    for (int64_t i = 0; i < kRun && step < product_.depth; ++i, step += kTileSide) {
      const int32_t* steps = product_.depth_offsets + step;
      const bool is_adjacent = is_adjacent_[step / kTileSide];
      if (are_even && is_adjacent) {
        found[i] = {product_.source + rows[0] + steps[0], int64_t{rows[1]} - rows[0]};
        continue;
      }
      found[i] = {room[i][0], 64};
      for (int64_t r = 0; r < count; ++r) {
        if (is_adjacent) {
          __builtin_memcpy(room[i][r], product_.source + rows[r] + steps[0], 64);
          continue;
        }
        __builtin_memset(room[i][r], 0, 64);
        for (int64_t k = 0; k < within_side(product_.depth - step); ++k) {
          __builtin_memcpy(room[i][r] + 4 * k, product_.source + rows[r] + steps[k], 4);
        }
      }
    }
  }

  /// The last steps are followed by zeros, since what follows a panel may read as NaN.
  TileSource find_weights(int64_t step, int64_t column, int64_t bytes) {
    const std::byte* weights = product_.panel + step * step_bytes_ + column * 4;
    if (product_.depth - step >= kTileSide) return {weights, step_bytes_};
    if (last_steps_column_ != column) {
      __builtin_memset(last_steps_, 0, sizeof last_steps_);
      for (int64_t k = 0; k < product_.depth - step; ++k)
        __builtin_memcpy(last_steps_[k], weights + k * step_bytes_, bytes);
      last_steps_column_ = column;
    }
    return {last_steps_[0], sizeof last_steps_[0]};
  }

  alignas(64) std::byte gathered_[2][kRun][kTileSide][64];
  alignas(64) std::byte last_steps_[kTileSide][128];
  const PanelProduct& product_;
  int64_t step_bytes_, adjacent_steps_ = 0, last_steps_column_ = -1;
  bool is_adjacent_[kMostSteps / kTileSide];
};

}  // namespace
}  // namespace pn::cpu
