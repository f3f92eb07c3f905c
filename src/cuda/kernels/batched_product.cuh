// Matrix products whose operands are read element by element, in any layout. The grid is (column tiles x row tiles x
// matrices). Each step's operands pass through registers, which gather and convert them while the step before runs.
#pragma once

#include "kernels/product.cuh"

/// A kTile x kDepth piece of one operand. Its vectors run along the sum if kAlongSum, and else across it.
template <class Spec, bool kAlongSum, int kWidth>
struct OperandTile {
  using T = typename Spec::Element;
  static constexpr int kPitch = Spec::kDepth + 16 / sizeof(T);
  static constexpr int kTurns = Spec::kTile * Spec::kDepth / kWidth / Spec::kThreads;
  Vec<float, kWidth> held[kTurns];

  /// Calls visit(turn, line, depth) for this thread's vectors, with the coordinate along them counted in vectors.
  template <class Visit>
  static PN_DEVICE void each(const Visit& visit) {
    constexpr int kVectors = (kAlongSum ? Spec::kDepth : Spec::kTile) / kWidth;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int item = turn * Spec::kThreads + threadIdx.x, along = rest(item, kVectors), across = quot(item, kVectors);
      visit(turn, kAlongSum ? across : along, kAlongSum ? along : across);
    }
  }

  template <class Read>
  PN_DEVICE void load(int tile, int step, const Read& read) {
    each([&](int turn, int line, int depth) {
      held[turn] = read(tile * (Spec::kTile / (kAlongSum ? 1 : kWidth)) + line,
                        step * (Spec::kDepth / (kAlongSum ? kWidth : 1)) + depth);
    });
  }

  PN_DEVICE void keep(T* shared) {
    each([&](int turn, int line, int depth) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        float& value = held[turn].at[i];
        if constexpr (Spec::kTensorCores && kSame<T, f32>)
          value = __uint_as_float(round_to_tf32(__float_as_uint(value)));
        if constexpr (!kAlongSum) shared[(line * kWidth + i) * kPitch + depth] = narrow<T>(value);
      }
      if constexpr (kAlongSum) store(shared + line * kPitch + depth * kWidth, held[turn]);
    });
  }
};

/// Four warps take a quarter of the tile each. Sums lie as the tensor cores leave them, with or without their help.
template <class Spec>
PN_DEVICE void batched_product(const Spec& spec) {
  using T = typename Spec::Element;
  constexpr int kHalf = Spec::kTile / 2, kPerUnit = 16 / sizeof(T);
  OperandTile<Spec, Spec::kLeftAlongSum, Spec::kLeftWidth> left;
  OperandTile<Spec, Spec::kRightAlongSum, Spec::kRightWidth> right;
  constexpr int kPitch = decltype(left)::kPitch;
  T* const rows = reinterpret_cast<T*>(shared_memory());
  T* const columns = rows + Spec::kTile * kPitch;
  const int strip = quot(spec.block.x, spec.by_column_tiles()),
            column_tile = rest(spec.block.x, spec.by_column_tiles());
  const int matrix = quot(strip, spec.by_row_tiles()), row_tile = rest(strip, spec.by_row_tiles());
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 64 * kHalf, warp_column = threadIdx.x / 32 % 2 * kHalf;
  const auto load_step = [&](int step) {
    left.load(row_tile, step, [&](int line, int depth) { return spec.left(matrix, line, depth); });
    right.load(column_tile, step, [&](int line, int depth) { return spec.right(matrix, line, depth); });
  };

  await_inputs(spec);
  if (spec.steps() > 0) load_step(0);
  float sums[kHalf / 16][kHalf / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < spec.steps(); ++step) {
    left.keep(rows);
    right.keep(columns);
    sync_block();
    if (step + 1 < spec.steps()) load_step(step + 1);
#pragma unroll(Spec::kTensorCores ? 4 : 1)
    for (int depth = 0; depth < Spec::kDepth; depth += (Spec::kTensorCores ? 2 : 1) * kPerUnit) {
#pragma unroll
      for (int i = 0; i < kHalf / 16 * (kHalf / 16); ++i) {
        const int m = i / (kHalf / 16), n = i % (kHalf / 16);
        const T* const a_rows = rows + (warp_row + m * 16) * kPitch + depth;
        const T* const b_rows = columns + (warp_column + n * 16) * kPitch + depth;
        if constexpr (Spec::kTensorCores) {
          u32 a[4], b[4];
          load_matrices(a, a_rows + lane % 16 * kPitch + lane / 16 * kPerUnit);
          load_matrices(b, b_rows + (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2 * kPerUnit);
          multiply_fragments<T>(sums[m][2 * n], a, b[0], b[1]);
          multiply_fragments<T>(sums[m][2 * n + 1], a, b[2], b[3]);
        } else {
#pragma unroll
          for (int j = 0; j < 8; ++j) {
            const auto a = ::load<4>(a_rows + (j / 2 % 2 * 8 + lane / 4) * kPitch);
            const auto b = ::load<4>(b_rows + (j / 4 * 8 + lane % 4 * 2 + j % 2) * kPitch);
            float& sum = sums[m][2 * n + j / 4][j % 4];
            for (int k = 0; k < 4; ++k) sum = fmaf(a.at[k], b.at[k], sum);
          }
        }
      }
    }
    sync_block();
  }
#pragma unroll
  for (int i = 0; i < kHalf / 8 * (kHalf / 8); ++i) {
    const int eighth = i / (kHalf / 8), n = i % (kHalf / 8);
    const float* const pair = &sums[eighth / 2][n][eighth % 2 * 2];
    spec.finish(matrix, row_tile * Spec::kTile + warp_row + eighth * 8 + lane / 4,
                (column_tile * Spec::kTile + warp_column + n * 8) / 2 + lane % 4, Vec<float, 2>{{pair[0], pair[1]}});
  }
}
