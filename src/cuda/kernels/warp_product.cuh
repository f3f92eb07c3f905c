// A convolution or matrix product on the warp-wide tensor-core instructions of every GPU from sm_75. The grid is
// (row tiles x column tiles). The sum runs over taps and, within each, over 16-byte units of channels; a line is
// kRowBytes of it. Warps divide the tile's rows and columns, and kDepthWarps of them divide each stage's lines.
#pragma once

#include "kernels/product.cuh"

template <class Spec>
struct WarpProduct {
  static constexpr int kUnits = Spec::kRowBytes / 16;
  static constexpr int kSlabs = Spec::kTileRows / Spec::kRowWarps / 16;
  static constexpr int kWarpColumns = Spec::kColumns / Spec::kColumnWarps;
  static constexpr int kColumnTiles = (Spec::kChannels + Spec::kColumns - 1) / Spec::kColumns;
  static constexpr int kInputBytes = Spec::kDepthWarps * Spec::kTileRows * Spec::kRowBytes;
  static constexpr int kWeightBytes = Spec::kDepthWarps * Spec::kColumns * Spec::kRowBytes;
  /// Steps in flight. Unless all fit, one stage is being read meanwhile.
  static constexpr int kAhead = Spec::kStages == Spec::kSteps ? Spec::kStages : Spec::kStages - 1;
  using Sums = WarpSums<Spec, kSlabs, kWarpColumns>;

  const Spec& spec;
  float* const table = reinterpret_cast<float*>(shared_memory());
  u8* const stages = shared_memory() + (4 * Spec::kTableRows * Spec::kColumns + 127) / 128 * 128;
  const int first_row = quot(spec.block.x, kColumnTiles) * Spec::kTileRows;
  const int column_tile = rest(spec.block.x, kColumnTiles);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = rest(warp, Spec::kRowWarps) * kSlabs * 16;
  const int warp_column = rest(quot(warp, Spec::kRowWarps), Spec::kColumnWarps) * kWarpColumns;
  const int depth_warp = Spec::kDepthWarps > 1 ? quot(warp, Spec::kRowWarps* Spec::kColumnWarps) : 0;

  /// The swizzle keeps one unit of eight rows in different banks.
  static PN_DEVICE int offset_of(int row, int unit) {
    return row * Spec::kRowBytes + (unit ^ rest(quot(row, 8 / kUnits), kUnits)) * 16;
  }
  PN_DEVICE u8* stage_of(int step) const { return stages + rest(step, Spec::kStages) * (kInputBytes + kWeightBytes); }

  PN_DEVICE void copy_weights(int step) const {
    constexpr int kTileBytes = Spec::kColumns * Spec::kRowBytes;  // Of one line.
    const u8* const from = spec.weights + i64{step} * (Spec::kDepthWarps * Spec::kLineBytes) + column_tile * kTileBytes;
#pragma unroll
    for (int first = 0; first < kWeightBytes; first += 16 * Spec::kThreads) {
      const int at = first + 16 * threadIdx.x;
      const int skipped = Spec::kDepthWarps > 1 ? quot(at, kTileBytes) * (Spec::kLineBytes - kTileBytes) : 0;
      const bool exists =
          Spec::kLines % Spec::kDepthWarps == 0 || step * Spec::kDepthWarps + quot(at, kTileBytes) < Spec::kLines;
      if (kWeightBytes % (16 * Spec::kThreads) == 0 || at < kWeightBytes)
        copy_async(stage_of(step) + kInputBytes + at, exists ? from + skipped + at : spec.weights, exists ? 16 : 0);
    }
  }

  PN_DEVICE void copy_inputs(int step) const {
#pragma unroll
    for (int first = 0; first < kInputBytes / 16; first += Spec::kThreads) {
      if (kInputBytes / 16 % Spec::kThreads != 0 && first + threadIdx.x >= kInputBytes / 16) break;
      const int place = first / kUnits + quot(threadIdx.x, kUnits), unit = rest(threadIdx.x, kUnits);
      const int line = step * Spec::kDepthWarps + (Spec::kDepthWarps > 1 ? quot(place, Spec::kTileRows) : 0);
      const int row = min(first_row + rest(place, Spec::kTileRows), spec.rows() - 1);
      spec.copy_input(stage_of(step) + offset_of(place, unit), row, line * kUnits + unit);
    }
  }

  /// With kHalfSums, two products at a time are summed in FP16, and then added to the FP32 sums.
  PN_DEVICE void multiply(Sums& mine, int step) const {
    constexpr int kRun = Spec::kHalfSums && kUnits >= 4 ? 2 : 1;
    const u8* const inputs = stage_of(step) + (depth_warp * Spec::kTileRows + warp_row) * Spec::kRowBytes;
    const u8* const weights =
        stage_of(step) + kInputBytes + (depth_warp * Spec::kColumns + warp_column) * Spec::kRowBytes;
#pragma unroll
    for (int unit = 0; unit < kUnits; unit += 2 * kRun) {
      u32 a[kSlabs][kRun][4];
#pragma unroll
      for (int i = 0; i < kSlabs * kRun; ++i) {
        u32(&words)[4] = a[i / kRun][i % kRun];
        load_matrices(words,
                      inputs + i / kRun * 16 * Spec::kRowBytes + offset_of(lane % 16, unit + i % kRun * 2 + lane / 16));
        if constexpr (kSame<typename Spec::Element, f32>) {
          for (u32& word : words) word = round_to_tf32(word);
        }
      }
#pragma unroll
      for (int column = 0; column < kWarpColumns; column += 16) {
        u32 b[kRun][4];
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          load_matrices(b[i], weights + column * Spec::kRowBytes +
                                  offset_of(lane / 16 * 8 + lane % 8, unit + 2 * i + lane / 8 % 2));
        }
#pragma unroll
        for (int i = 0; i < kSlabs * 2; ++i) {
          auto* const sums = &mine.sums[i / 2][column / 2 + i % 2 * 4];
          if constexpr (kRun == 1) {
            multiply_fragments<typename Spec::Element>(sums, a[i / 2][0], b[0][i % 2 * 2], b[0][i % 2 * 2 + 1]);
          } else {
            u32 halves[2] = {};
            for (int j = 0; j < kRun; ++j) mma_f16_in_halves(halves, a[i / 2][j], b[j][i % 2 * 2], b[j][i % 2 * 2 + 1]);
            for (int j = 0; j < 4; ++j) sums[j] += half_to_float(halves[j / 2] >> j % 2 * 16);
          }
        }
      }
    }
  }

  /// Leaves the whole sums with the first of the warps that divided them.
  PN_DEVICE void add_depth_warps(Sums& mine) const {
    constexpr int kSharers = Spec::kThreads / Spec::kDepthWarps, kCount = kSlabs * kWarpColumns / 2;
    auto* const partial = reinterpret_cast<typename Spec::Sum*>(stages) + rest(threadIdx.x, kSharers);
    sync_block();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (depth_warp > 0) partial[((depth_warp - 1) * kCount + i) * kSharers] = mine.sums[i % kSlabs][i / kSlabs];
    }
    sync_block();
    if (depth_warp > 0) return;
#pragma unroll
    for (int i = 0; i < (Spec::kDepthWarps - 1) * kCount; ++i) {
      mine.sums[i % kCount % kSlabs][i % kCount / kSlabs] += partial[i * kSharers];
    }
  }
};

template <class Spec>
PN_DEVICE void warp_product(const Spec& spec) {
  using Work = WarpProduct<Spec>;
  const Work block{spec};
  const int first_channel = block.column_tile * Spec::kColumns + block.warp_column;
  for (int step = 0; step < Work::kAhead; ++step) block.copy_weights(step);
  copy_channel_table<Spec, Spec::kThreads>(spec, block.table, block.column_tile);
  typename Work::Sums mine{};
#pragma unroll
  for (int i = 0; i < mine.kRows; ++i) {
    const int row = block.first_row + block.warp_row + i * 8 + block.lane / 4;
    mine.rows[i] = row < spec.rows() ? row : -1;
  }

  await_inputs<Spec>();
#pragma unroll
  for (int step = 0; step < Work::kAhead; ++step) {
    block.copy_inputs(step);
    commit_copies();
  }
  if (block.depth_warp == 0) mine.fetch_ahead(spec, first_channel);
#pragma unroll(Spec::kSteps <= 4 ? Spec::kSteps : 1)
  for (int step = 0; step < Spec::kSteps; ++step) {
    wait_for_copies<Work::kAhead - 1>();
    sync_block();
    if (step + Work::kAhead < Spec::kSteps) {
      block.copy_weights(step + Work::kAhead);
      block.copy_inputs(step + Work::kAhead);
    }
    commit_copies();
    block.multiply(mine, step);
  }
  if constexpr (Spec::kDepthWarps > 1) block.add_depth_warps(mine);
  if (block.depth_warp == 0) mine.finish(spec, first_channel, block.table + block.warp_column);
}
