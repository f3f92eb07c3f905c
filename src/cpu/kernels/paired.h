// A matrix product in which one step of the depth in four costs additions instead of a multiplication; steps/paired.cpp
// has the algebra. The second vector's weights of a pair are stored as differences from the first's, so that each sum
// is built in the register of the one before, and five rows fit in sixteen registers.
#pragma once

#include "cpu/kernels/lines.h"
#include "cpu/kernels/multiply.h"

namespace pn::cpu {
namespace {

constexpr int kPairedRows = paired_tile_rows(kLanes);

void stage_paired_row(const float* row, int64_t depth, const float* factors, int64_t slot, float* tile) {
  using Pairs = uint64_t __attribute__((vector_size(kLanes * 4)));
  float* const staged = tile + kPairedHeader + slot * kLanes;
  Floats largest{};
  const float total = fold_terms<Fold::Sum>(depth, [&](int64_t first, int64_t count) PN_LAMBDA {
    const Floats x = load(row + first, count) * load(factors + first);
    store(staged + first * kPairedRows, x);
    largest = at_least(largest, magnitude(x));
    return magnitude(x);
  });
  // Near the root mean square, both of even rows and of those with one outlier, but with no square to overflow.
  const float size = __builtin_sqrtf(total / depth) * __builtin_sqrtf(fold_lanes<Fold::Max>(largest));
  const float scale = size < 0x1p-120F ? 0x1p-120F : size;
  const float inverse = 1 / scale;
  tile[2 * slot] = fold_terms<Fold::Sum>(depth, [&](int64_t first, int64_t) PN_LAMBDA {
    const Floats x = load(staged + first * kPairedRows) * inverse;
    store(staged + first * kPairedRows, x);
    return x * Floats(Ints(Pairs(x) >> 32) & ((lane_numbers() & 3) == 0));
  });
  tile[2 * slot + 1] = size == 0 ? 0 : scale;
}

/// Fetches `Lines` cache lines for every four steps, each `pace` bytes after the last.
template <int Rows, int Lines>
void paired_tile(const PairedProduct& product, const float* tile, float* out, int64_t out_stride,
                 const std::byte* upcoming, int64_t pace) {
  const float* const header = product.panel;
  Floats sums[Rows][2];
  PN_UNROLL for (int r = 0; r < Rows; ++r) {
    PN_UNROLL for (int v = 0; v < 2; ++v) sums[r][v] = load(header + v * kLanes);
  }
  const float* rows = tile + kPairedHeader;
  const float* panel = header + 6 * kLanes;
  const float* const end = panel + product.depth * 2 * kLanes;
  do {
    PN_UNROLL for (int first = 0; first < kLanes; first += 4, panel += 8 * kLanes) {
      PN_UNROLL for (int line = 0; line < Lines; ++line, upcoming += pace) __builtin_prefetch(upcoming, 0, 2);
      Floats pair[4];
      PN_UNROLL for (int i = 0; i < 4; ++i) pair[i] = load(panel + i * kLanes);
      PN_UNROLL for (int r = 0; r < Rows; ++r) {
        Floats left = splat(rows[r * kLanes + first]);
        Floats right = splat(rows[r * kLanes + first + 1]);
        PN_UNROLL for (int v = 0; v < 2; ++v) {
          left += pair[2 + v];
          right += pair[v];
          sums[r][v] += left * right;
        }
        PN_IN_ORDER(sums[r][0], sums[r][1]);
      }
      PN_UNROLL for (int step = 2; step < 4; ++step) {
        const Floats weights[2] = {load(panel + 2 * step * kLanes), load(panel + (2 * step + 1) * kLanes)};
        PN_UNROLL for (int r = 0; r < Rows; ++r) {
          const Floats row = splat(rows[r * kLanes + first + step]);
          PN_UNROLL for (int v = 0; v < 2; ++v) sums[r][v] += row * weights[v];
          PN_IN_ORDER(sums[r][0], sums[r][1]);
        }
      }
    }
    rows += kPairedRows * kLanes;
  } while (panel != end);
  PN_UNROLL for (int r = 0; r < Rows; ++r) {
    PN_UNROLL for (int v = 0; v < 2; ++v) {
      const Floats unscaled = (sums[r][v] - tile[2 * r]) * load(header + (2 + v) * kLanes);
      store(out + r * out_stride + v * kLanes, unscaled * tile[2 * r + 1] + load(header + (4 + v) * kLanes));
    }
  }
}

template <int Lines, int Rows = kPairedRows>
PN_INLINE auto paired_loop(int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return paired_loop<Lines, Rows - 1>(rows);
  }
  return &paired_tile<Rows, Lines>;
}

void multiply_paired(const PairedProduct& product) {
  constexpr int64_t kWidth = 2 * kLanes;
  constexpr int64_t kBatchRows = 30;
  constexpr int64_t kQuadBytes = 4 * kWidth * 4;
  constexpr int kLines = (kQuadBytes + 255) / 256;  // With which four tiles fetch all of the next panel.
  alignas(64) float batch[kBatchRows * kWidth];
  Finish rest = *product.finish;
  const bool in_place = rest.activation == Activation::None && only_activates(rest) && product.columns == kWidth;
  const FinishLoop finish_batch = finish_loop(rest);
  const int64_t tiles = product.tiles;
  const int64_t lines = tiles < 4 ? 2 * kLines : kLines;
  const int64_t pace = smaller(64, (kQuadBytes + tiles * lines - 1) / (tiles * lines));
  const auto* upcoming = reinterpret_cast<const std::byte*>(product.panel + (product.depth + 3) * kWidth);
  const int64_t least = product.rows / tiles;
  const int64_t longer = product.rows % tiles;
  for (int64_t tile = 0, waiting = 0; tile < tiles; ++tile, upcoming += product.depth / 4 * lines * pace) {
    const int64_t rows = least + (tile < longer);
    if (product.fetches_outputs) {
      fetch_rows<true>(address(rest.out, waiting + 2 * kPairedRows), rows, kWidth * 4,
                       rest.out.row_stride * width_of(rest.out.encoding.storage));
      if (rest.residual.data)
        fetch_rows<false>(address(rest.residual, waiting), rows, kWidth * 4,
                          rest.residual.row_stride * width_of(rest.residual.encoding.storage));
    }
    (tiles < 4 ? paired_loop<2 * kLines>(rows) : paired_loop<kLines>(rows))(
        product, product.staged + tile * product.tile_floats,
        in_place ? reinterpret_cast<float*>(address(rest.out, waiting)) : batch + waiting * kWidth,
        in_place ? rest.out.row_stride : kWidth, upcoming, pace);
    waiting += rows;
    if (in_place || (waiting + kPairedRows <= kBatchRows && tile + 1 < tiles)) continue;
    finish_batch(rest, batch, kWidth, waiting, product.columns);
    rest.out.data = address(rest.out, waiting);
    if (rest.residual.data) rest.residual.data = address(rest.residual, waiting);
    waiting = 0;
  }
}

}  // namespace
}  // namespace pn::cpu
