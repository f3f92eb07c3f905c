// A convolution or matrix product on the warp-wide tensor-core instructions of every GPU from sm_75. The grid is
// (row tiles x column tiles). The sum runs over taps and, within each, over 16-byte units of channels; a line is
// kRowBytes of it. Warps divide the tile's rows and columns, and kDepthWarps of them divide the slices, of 32 bytes, of
// a step's kStepLines lines. While the tensor cores work on one slice, a warp loads the next and starts some copies.
#pragma once

#include "kernels/product.cuh"

template <class Spec>
struct WarpProduct {
  static constexpr int kUnits = Spec::kRowBytes / 16;
  static constexpr int kSlabs = Spec::kTileRows / Spec::kRowWarps / 16;
  static constexpr int kWarpColumns = Spec::kColumns / Spec::kColumnWarps;
  static constexpr int kColumnTiles = (Spec::kChannels + Spec::kColumns - 1) / Spec::kColumns;
  static constexpr int kInputBytes = Spec::kStepLines * Spec::kTileRows * Spec::kRowBytes;
  static constexpr int kWeightBytes = Spec::kStepLines * Spec::kColumns * Spec::kRowBytes;
  static constexpr int kSlices = Spec::kStepLines * kUnits / 2 / Spec::kDepthWarps;  // Of a warp, in a step.
  /// Steps in flight. Unless all fit, one stage is being read meanwhile.
  static constexpr int kAhead = Spec::kStages == Spec::kSteps ? Spec::kStages : Spec::kStages - 1;
  static_assert(Spec::kThreads % 64 == 0);  // So a thread's copies share their swizzle.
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

  static constexpr int kInputCopies = (kInputBytes / 16 + Spec::kThreads - 1) / Spec::kThreads;  // Of a thread.
  u32 taps[kInputCopies];

  /// The swizzle keeps one unit of eight rows in different banks.
  static PN_DEVICE int offset_of(int row, int unit) {
    return row * Spec::kRowBytes + (unit ^ rest(quot(row, 8 / kUnits), kUnits)) * 16;
  }
  PN_DEVICE u8* stage_of(int step) const { return stages + rest(step, Spec::kStages) * (kInputBytes + kWeightBytes); }

  /// Copies are started in kParts parts.
  template <int kParts = 1>
  PN_DEVICE void copy_weights(int step, int part = 0) const {
    constexpr int kTileBytes = Spec::kColumns * Spec::kRowBytes;  // Of one line.
    const u8* const from =
        spec.matrix(0) + i64{step} * (Spec::kStepLines * Spec::kLineBytes) + column_tile * kTileBytes;
#pragma unroll
    for (int first = 16 * Spec::kThreads * (kParts - 1 - part); first < kWeightBytes;
         first += 16 * Spec::kThreads * kParts) {
      const int at = first + 16 * threadIdx.x;
      const int skipped = Spec::kStepLines > 1 ? quot(at, kTileBytes) * (Spec::kLineBytes - kTileBytes) : 0;
      const bool exists =
          Spec::kLines % Spec::kStepLines == 0 || step * Spec::kStepLines + quot(at, kTileBytes) < Spec::kLines;
      if (first + 16 * Spec::kThreads <= kWeightBytes || at < kWeightBytes)
        copy_async(stage_of(step) + kInputBytes + at, exists ? from + skipped + at : spec.matrix(0), exists ? 16 : 0);
    }
  }

  /// A place is a row of one of a step's lines.
  static PN_DEVICE int place_of(int copy) { return copy * (Spec::kThreads / kUnits) + quot(threadIdx.x, kUnits); }
  static PN_DEVICE int line_of(int copy) {
    if (Spec::kStepLines == 1) return 0;
    const int least = copy * (Spec::kThreads / kUnits) / Spec::kTileRows;
    return Spec::kTileRows % (Spec::kThreads / kUnits) == 0 ? least : quot(place_of(copy), Spec::kTileRows);
  }
  PN_DEVICE int row_of(int copy) const { return first_row + place_of(copy) - line_of(copy) * Spec::kTileRows; }

  /// Rows past the last read nothing. If they repeated it, all would queue at one line of the L2 cache.
  PN_DEVICE void find_taps() {
#pragma unroll
    for (int copy = 0; copy < kInputCopies; ++copy)
      taps[copy] = row_of(copy) < spec.rows() ? spec.taps_inside(row_of(copy)) : 0;
  }

  template <int kParts = 1>
  PN_DEVICE void copy_inputs(int step, int part = 0) const {
#pragma unroll
    for (int copy = part; copy < kInputCopies; copy += kParts) {
      if ((copy + 1) * Spec::kThreads > kInputBytes / 16 && place_of(copy) >= Spec::kStepLines * Spec::kTileRows) break;
      const int unit = rest(threadIdx.x, kUnits);
      spec.copy_input(stage_of(step) + offset_of(place_of(0), unit) + copy * 16 * Spec::kThreads,
                      min(row_of(copy), spec.rows() - 1), taps[copy],
                      (step * Spec::kStepLines + line_of(copy)) * kUnits + unit);
    }
  }

  struct Slice {
    u32 inputs[kSlabs][4], weights[kWarpColumns / 16][4];
  };

  PN_DEVICE Slice load_slice(int step, int index) const {
    const int first = 2 * (depth_warp * kSlices + index), line = quot(first, kUnits), unit = rest(first, kUnits);
    const u8* const inputs =
        stage_of(step) + (line * Spec::kTileRows + warp_row) * Spec::kRowBytes + offset_of(lane % 16, unit + lane / 16);
    const u8* const weights = stage_of(step) + kInputBytes + (line * Spec::kColumns + warp_column) * Spec::kRowBytes +
                              offset_of(lane / 16 * 8 + lane % 8, unit + lane / 8 % 2);
    Slice slice;
#pragma unroll
    for (int i = 0; i < kSlabs; ++i) load_matrices(slice.inputs[i], inputs + i * 16 * Spec::kRowBytes);
#pragma unroll
    for (int i = 0; i < kWarpColumns / 16; ++i) load_matrices(slice.weights[i], weights + i * 16 * Spec::kRowBytes);
    return slice;
  }

  static PN_DEVICE void multiply(Sums& mine, Slice slice) {
#pragma unroll
    for (int i = 0; kSame<typename Spec::Element, f32> && i < 4 * kSlabs; ++i)
      slice.inputs[i / 4][i % 4] = round_to_tf32(slice.inputs[i / 4][i % 4]);
#pragma unroll
    for (int i = 0; i < kSlabs * kWarpColumns / 8; ++i) {
      const int slab = i % kSlabs, eight = i / kSlabs;
      const u32* const pair = slice.weights[eight / 2] + eight % 2 * 2;
      multiply_fragments<typename Spec::Element>(&mine.sums[slab][eight * 4], slice.inputs[slab], pair[0], pair[1]);
    }
  }

  /// Sums two slices' products in FP16, and adds that to the FP32 sums.
  static PN_DEVICE void multiply_in_halves(Sums& mine, const Slice& one, const Slice& other) {
#pragma unroll
    for (int i = 0; i < kSlabs * kWarpColumns / 8; ++i) {
      const int slab = i % kSlabs, eight = i / kSlabs, at = eight % 2 * 2;
      u32 halves[2] = {};
      mma_f16_in_halves(halves, one.inputs[slab], one.weights[eight / 2][at], one.weights[eight / 2][at + 1]);
      mma_f16_in_halves(halves, other.inputs[slab], other.weights[eight / 2][at], other.weights[eight / 2][at + 1]);
      for (int j = 0; j < 4; ++j) mine.sums[slab][eight * 4 + j] += half_to_float(halves[j / 2] >> j % 2 * 16);
    }
  }

  static constexpr bool kInHalves = Spec::kHalfSums && kSlices % 2 == 0;

  /// The products lag one slice behind the loads: `waiting` holds it. So the barrier frees the last step's stage.
  template <bool kCopies>
  PN_DEVICE void take_step(Sums& mine, Slice& waiting, int step) const {
    constexpr int kParts = kAhead > 1 ? kSlices : 1;
    wait_for_copies<kAhead - 1>();
    sync_block();
#pragma unroll
    for (int index = 0; index < kSlices; ++index) {
      const Slice loaded = load_slice(step, index);
      if (kInHalves && index % 2 == 1) multiply_in_halves(mine, waiting, loaded);
      if (!kInHalves && (index > 0 || step > 0)) multiply(mine, waiting);
      if (kCopies && index < kParts) {
        copy_inputs<kParts>(step + kAhead, index);
        copy_weights<kParts>(step + kAhead, index);
      }
      waiting = loaded;
    }
    commit_copies();
  }

  /// Leaves the whole sums with the first of the warps that divided them.
  PN_DEVICE void add_depth_warps(Sums& mine) const {
    using Four = Vec<typename Spec::Sum, 4>;
    constexpr int kSharers = Spec::kThreads / Spec::kDepthWarps, kCount = kSlabs * kWarpColumns / 8;
    Four* const partial = reinterpret_cast<Four*>(stages) + rest(threadIdx.x, kSharers);
    sync_block();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto* const sums = &mine.sums[i % kSlabs][i / kSlabs * 4];
      if (depth_warp > 0) partial[((depth_warp - 1) * kCount + i) * kSharers] = {{sums[0], sums[1], sums[2], sums[3]}};
    }
    sync_block();
    if (depth_warp > 0) return;
#pragma unroll
    for (int i = 0; i < (Spec::kDepthWarps - 1) * kCount; ++i) {
      const Four other = partial[i * kSharers];
      for (int j = 0; j < 4; ++j) mine.sums[i % kCount % kSlabs][i % kCount / kSlabs * 4 + j] += other.at[j];
    }
  }
};

template <class Spec>
PN_DEVICE void warp_product(const Spec& spec) {
  using Work = WarpProduct<Spec>;
  Work block{spec};
  const int first_channel = block.column_tile * Spec::kColumns + block.warp_column;
  for (int step = 0; step < Work::kAhead; ++step) block.copy_weights(step);
  copy_channel_table<Spec, Spec::kThreads>(spec, block.table, block.column_tile);
  block.find_taps();
  await_inputs(spec);
#pragma unroll
  for (int step = 0; step < Work::kAhead; ++step) {
    block.copy_inputs(step);
    commit_copies();
  }
  typename Work::Sums mine{};
  const auto prepare_epilogue = [&] {
#pragma unroll
    for (int i = 0; i < mine.kRows; ++i) {
      const int row = block.first_row + block.warp_row + i * 8 + block.lane / 4;
      mine.rows[i] = row < spec.rows() ? row : -1;
    }
    if (block.depth_warp == 0) mine.fetch_ahead(spec, first_channel);
  };
  // Large tiles have no registers to spare before the end.
  constexpr bool kPreparesLate = Work::kSlabs * Work::kWarpColumns > 128;
  if (!kPreparesLate) prepare_epilogue();
  typename Work::Slice slice{};
#pragma unroll 1
  for (int step = 0; step < Spec::kSteps - Work::kAhead; ++step) block.template take_step<true>(mine, slice, step);
#pragma unroll 1
  for (int step = Spec::kSteps - Work::kAhead; step < Spec::kSteps; ++step)
    block.template take_step<false>(mine, slice, step);
  if (kPreparesLate) prepare_epilogue();
  if (!Work::kInHalves) block.multiply(mine, slice);
  if constexpr (Spec::kDepthWarps > 1) block.add_depth_warps(mine);
  if (block.depth_warp == 0) mine.finish(spec, first_channel, block.table + block.warp_column);
}
