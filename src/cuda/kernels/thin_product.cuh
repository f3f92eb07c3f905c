// A matrix product of few rows, or with weights of 4 or 8 bits. Its time is that of reading the weights, so they go
// from memory straight to registers, and the first are on their way while earlier kernels run. The grid is (kBlocks,
// row tiles), and blocks take the column tiles in turn, with no pause in their reading. kDepthWarps warps share out the
// sum, and a lane takes 16 bytes of two columns at each step.
//
// It may normalise its input first, and take two matrices at once, as a gated feed-forward layer has.
#pragma once

#include "kernels/product.cuh"
#include "kernels/running_softmax.cuh"

/// 16 bytes of one column's weights. They are codes if kBits is not 0.
template <class Spec>
struct WeightUnit {
  using T = typename Spec::Element;
  static constexpr int kCount = Spec::kBits != 0 ? 128 / Spec::kBits : 16 / sizeof(T);
  static constexpr int kBlocks = kCount > Spec::kBlock ? kCount / Spec::kBlock : 1;

  Vec<u32, 4> words;
  typename Spec::Scale scales[kBlocks];
  u8 zeros[kBlocks];

  static PN_DEVICE const u8* address(const Spec& spec, int matrix, int column, int unit) {
    if constexpr (Spec::kBits != 0) {
      return spec.weights(matrix) + i64{min(column, Spec::kChannels - 1)} * Spec::kLineBytes + unit * 16;
    } else {  // As cuda/runtime/packing/product.cpp lays them out.
      return spec.weights(matrix) + i64{quot(unit, 8)} * Spec::kLineBytes + column * 128 + rest(unit ^ column, 8) * 16;
    }
  }

  PN_DEVICE void fetch(const Spec& spec, int matrix, int column, int unit) {
    words = load_once(address(spec, matrix, column, unit));
    if constexpr (Spec::kBits != 0) {
      const int first = min(column, Spec::kChannels - 1) * Spec::kColumnBlocks + quot(unit * kCount, Spec::kBlock);
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) {
        scales[i] = spec.scales(matrix)[first + i];
        if constexpr (Spec::kHasZeros) zeros[i] = spec.zeros(matrix)[first + i];
      }
    }
  }

  PN_DEVICE u32 zero(int block) const { return Spec::kHasZeros ? zeros[block] : (1 << Spec::kBits) / 2; }

  /// Word `index` of the weights as the tensor cores take them. A code lands in the mantissa of 1024, or of 64 where it
  /// lies four bits higher, so that one exact step takes its zero off.
  PN_DEVICE u32 word(int index) const {
    if constexpr (Spec::kBits == 0) {
      return words.at[index];
    } else {
      const int block = 2 * index * kBlocks / kCount;
      const u32 pair = Spec::kBits == 4
                           ? (__byte_perm(words.at[index / 4], 0, index % 4 * 0x1111) & 0x00f0000fU) | 0x54006400U
                           : __byte_perm(words.at[index / 2], 0x64646464U, 0x4140 + index % 2 * 0x0202);
      const u32 offsets =
          Spec::kBits == 4 ? 0xd400e400U + zero(block) * 0x100001U : 0xe400e400U + zero(block) * 0x10001U;
      return fma_halves(fma_halves(pair, 0x3c003c00U, offsets), scales[block].bits * 0x10001U, 0);
    }
  }

  PN_DEVICE float number(int index) const {
    const int block = index * kBlocks / kCount, bit = index * Spec::kBits;
    const u32 code = words.at[bit / 32] >> bit % 32 & ((1 << Spec::kBits) - 1);
    return (__uint_as_float(code | 0x4b000000U) - __uint_as_float(zero(block) | 0x4b000000U)) * widen(scales[block]);
  }
};

/// A warp's sums for kFragments times 16 columns. The weights are the tensor cores' first operand, and rows of the
/// input their columns. The order of a sum is free, so a lane reads the input at the depths of its own weights.
template <class Spec, int kFragments>
struct TensorSums {
  using T = typename Spec::Element;
  using Unit = WeightUnit<Spec>;
  static constexpr int kTiles = (Spec::kRows + 7) / 8;
  static constexpr int kRowsOfLane = kTiles;
  float sums[kFragments][kTiles][4];

  static PN_DEVICE int row_of_lane(int index) { return rest(index * 8 + threadIdx.x % 32 / 4, Spec::kRows); }

  PN_DEVICE void add(const Unit (&units)[kFragments][2], const T* const (&rows)[kRowsOfLane], int unit, bool exists) {
#pragma unroll
    for (int part = 0; part < Unit::kCount * int(sizeof(T)) / 16; ++part) {
      Vec<u32, 4> inputs[kTiles];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        inputs[tile] =
            exists ? reinterpret_cast<const Vec<u32, 4>*>(rows[tile] + unit * Unit::kCount)[part] : Vec<u32, 4>{};
        if constexpr (kSame<T, f32>) {
          for (u32& word : inputs[tile].at) word = round_to_tf32(word);
        }
      }
#pragma unroll
      for (int i = 0; i < kFragments * 2; ++i) {
        const auto& [upper, lower] = units[i / 2];
        const int first = part * 4 + i % 2 * 2;
        const u32 a[4] = {upper.word(first), lower.word(first), upper.word(first + 1), lower.word(first + 1)};
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_fragments<T>(sums[i / 2][tile], a, inputs[tile].at[i % 2 * 2], inputs[tile].at[i % 2 * 2 + 1]);
        }
      }
    }
  }

  /// Calls put(fragment, row, column, sum) for this lane's.
  template <class Put>
  PN_DEVICE void each(const Put& put) {
#pragma unroll
    for (int i = 0; i < kFragments * kTiles * 4; ++i) {
      const int row = i / 4 % kTiles * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (row < Spec::kRows) {
        put(i / 4 / kTiles, row, threadIdx.x % 32 / 4 + i / 2 % 2 * 8, sums[i / 4 / kTiles][i / 4 % kTiles][i % 4]);
      }
    }
  }
};

/// The same in exact FP32, for codes.
template <class Spec, int kFragments>
struct PlainSums {
  using Unit = WeightUnit<Spec>;
  static constexpr int kRowsOfLane = Spec::kRows;
  float sums[kFragments * 2][Spec::kRows];

  static PN_DEVICE int row_of_lane(int index) { return index; }

  PN_DEVICE void add(const Unit (&units)[kFragments][2], const float* const (&rows)[kRowsOfLane], int unit,
                     bool exists) {
    if (!exists) return;
#pragma unroll
    for (int first = 0; first < Unit::kCount; first += 4) {
#pragma unroll
      for (int row = 0; row < Spec::kRows; ++row) {
        const auto inputs = load<4>(rows[row] + unit * Unit::kCount + first);
#pragma unroll
        for (int i = 0; i < kFragments * 8; ++i) {
          sums[i / 4][row] = fmaf(units[i / 8][i / 4 % 2].number(first + i % 4), inputs.at[i % 4], sums[i / 4][row]);
        }
      }
    }
  }

  template <class Put>
  PN_DEVICE void each(const Put& put) {
#pragma unroll
    for (int i = 0; i < kFragments * 2 * Spec::kRows; ++i) {
      float sum = sums[i / Spec::kRows][i % Spec::kRows];
      sum += from_lane_xor(sum, 1);
      sum += from_lane_xor(sum, 2);
      if (threadIdx.x % 4 == 0)
        put(i / Spec::kRows / 2, i % Spec::kRows, threadIdx.x % 32 / 4 + i / Spec::kRows % 2 * 8, sum);
    }
  }
};

/// Computes the tile's rows of the input into shared memory. kSharers threads take each, in vectors of 8.
template <class Spec>
struct StagedRows {
  static constexpr int kSharers = Spec::kThreads / Spec::kRows, kVectors = Spec::kDepth / 8;
  static constexpr int kTurns = (kVectors + kSharers - 1) / kSharers;

  const int slot = quot(threadIdx.x, kSharers), sharer = rest(threadIdx.x, kSharers);
  typename Spec::Gains gains[kTurns];

  template <class Visit>
  PN_DEVICE void each(const Visit& visit) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (kVectors % kSharers == 0 || turn * kSharers + sharer < kVectors) visit(turn, turn * kSharers + sharer);
    }
  }

  /// `scratch` has a number for each warp.
  static PN_DEVICE float mean_over_row(float total, float* scratch) {
#pragma unroll
    for (int mask = (kSharers < 32 ? kSharers : 32) / 2; mask > 0; mask /= 2) total += from_lane_xor(total, mask);
    if constexpr (kSharers > 32) {
      if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = total;
      sync_block();
      total = 0;
#pragma unroll
      for (int i = 0; i < kSharers / 32; ++i) total += scratch[quot(threadIdx.x, kSharers) * (kSharers / 32) + i];
    }
    return total * (1.0F / Spec::kDepth);
  }

  PN_DEVICE void fetch_gains(const Spec& spec, int row) {
    each([&](int turn, int vector) { gains[turn] = spec.gains(row, vector); });
  }

  PN_DEVICE void stage(const Spec& spec, int row, typename Spec::Element* to, float* scratch) const {
    Vec<float, 8> held[kTurns];
    each([&](int turn, int vector) { held[turn] = spec.source(row, vector); });
    float mean = 0, factor = 1;
    if constexpr (Spec::kNormalizes) {
      float total = 0, squares = 0;
      each([&](int turn, int) {
        for (const float x : held[turn].at) total += x;
      });
      if constexpr (Spec::kCentred) mean = mean_over_row(total, scratch + 32);
      each([&](int turn, int) {
        for (const float x : held[turn].at) squares = fmaf(x - mean, x - mean, squares);
      });
      factor = rsqrtf(mean_over_row(squares, scratch) + spec.epsilon());
    }
    each([&](int turn, int vector) {
      for (float& x : held[turn].at) x = (x - mean) * factor;
      store(to + slot * Spec::kStagedPitch + vector * 8, spec.gained(row, vector, held[turn], gains[turn]));
    });
    sync_block();
  }
};

template <class Spec>
struct ThinProduct {
  using T = typename Spec::Element;
  using Unit = WeightUnit<Spec>;
  static constexpr int kFragments = Spec::kMatrices * Spec::kSlabs;
  static constexpr int kUnits = Spec::kDepth / Unit::kCount;
  static constexpr int kSteps = (kUnits + 4 * Spec::kDepthWarps - 1) / (4 * Spec::kDepthWarps);  // Of a warp.
  static constexpr bool kIsEven = kUnits % (4 * Spec::kDepthWarps) == 0;
  static constexpr int kPitch = Spec::kColumns + 4;
  static constexpr bool kRepeats = Spec::kBlocks < Spec::kColumnTiles;

  struct Shared {
    float partial[kRepeats ? 2 : 1][Spec::kDepthWarps][Spec::kMatrices][Spec::kRows][kPitch];
    float scratch[64];
    alignas(16) T staged[Spec::kStages ? Spec::kRows * Spec::kStagedPitch : 1];
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int depth_warp = rest(threadIdx.x / 32, Spec::kDepthWarps);
  const int warp_column = quot(threadIdx.x / 32, Spec::kDepthWarps) * Spec::kSlabs * 16;
  const int first_unit = depth_warp * kSteps * 4 + threadIdx.x % 4;
  Unit ahead[Spec::kAhead][kFragments][2];
  int tile = spec.block.x, side = 0;  // Successive tiles use the two sides of `partial`.

  /// A row past the last repeats it, and is not stored.
  PN_DEVICE int row_at(int slot) const { return min(int(spec.block.y) * Spec::kRows + slot, spec.rows() - 1); }
  PN_DEVICE bool exists(int step) const { return step < kSteps && (kIsEven || first_unit + 4 * step < kUnits); }
  PN_DEVICE bool has_next() const { return kRepeats && tile + Spec::kBlocks < Spec::kColumnTiles; }

  PN_DEVICE void fetch(Unit (&units)[kFragments][2], int of_tile, int step) const {
#pragma unroll
    for (int i = 0; i < kFragments * 2; ++i) {
      const int column =
          of_tile * Spec::kColumns + warp_column + i / 2 % Spec::kSlabs * 16 + i % 2 * 8 + threadIdx.x % 32 / 4;
      if (!kIsEven) units[i / 2][i % 2] = {};
      if (exists(step)) units[i / 2][i % 2].fetch(spec, i / 2 / Spec::kSlabs, column, first_unit + 4 * step);
    }
  }

  PN_DEVICE void start() {
#pragma unroll
    for (int step = 0; step < Spec::kAhead; ++step) fetch(ahead[step], tile, step);
  }

  template <class Sums>
  PN_DEVICE void multiply(Sums sums) {
    const T* rows[Sums::kRowsOfLane];
#pragma unroll
    for (int i = 0; i < Sums::kRowsOfLane; ++i) {
      if constexpr (Spec::kStages) {
        rows[i] = shared.staged + Sums::row_of_lane(i) * Spec::kStagedPitch;
      } else {
        rows[i] = spec.input(row_at(Sums::row_of_lane(i)));
      }
    }
    constexpr int kLastRound = (kSteps - 1) / Spec::kAhead * Spec::kAhead;
#pragma unroll 1
    for (int first = 0; first < kLastRound; first += Spec::kAhead) {
#pragma unroll
      for (int i = 0; i < Spec::kAhead; ++i) {
        sums.add(ahead[i], rows, first_unit + 4 * (first + i), exists(first + i));
        fetch(ahead[i], tile, first + i + Spec::kAhead);
      }
    }
#pragma unroll
    for (int i = 0; i < Spec::kAhead; ++i) {
      if (kLastRound + i < kSteps) sums.add(ahead[i], rows, first_unit + 4 * (kLastRound + i), exists(kLastRound + i));
      if (has_next()) fetch(ahead[i], tile + Spec::kBlocks, i);
    }
    sums.each([&](int fragment, int row, int column, float sum) {
      const int at = warp_column + fragment % Spec::kSlabs * 16 + column;
      shared.partial[side][depth_warp][fragment / Spec::kSlabs][row][at] = sum;
    });
    sync_block();
  }

  /// An item is one result of the tile.
  PN_DEVICE int channel_of(int item) const {
    const int column = tile * Spec::kColumns + rest(item, Spec::kColumns);
    if constexpr (Spec::kBits != 0) return column;
    const int place = rest(column, 4 * Spec::kVector);
    return column - place + place % 8 / 2 * Spec::kVector + place / 8 * 2 + place % 2;
  }

  PN_DEVICE void finish(int item, const typename Spec::Constants& constants,
                        const typename Spec::Operands& operands) const {
    const int slot = quot(item, Spec::kColumns);
    if (slot >= Spec::kRows || channel_of(item) >= Spec::kChannels || spec.block.y * Spec::kRows + slot >= spec.rows())
      return;
    float totals[Spec::kMatrices] = {};
#pragma unroll
    for (int i = 0; i < Spec::kMatrices * Spec::kDepthWarps; ++i) {
      totals[i % Spec::kMatrices] +=
          shared.partial[side][i / Spec::kMatrices][i % Spec::kMatrices][slot][rest(item, Spec::kColumns)];
    }
    spec.finish(row_at(slot), channel_of(item), totals, constants, operands);
  }
};

template <class Spec>
PN_DEVICE void thin_product(const Spec& spec) {
  using Work = ThinProduct<Spec>;
  Work block{spec};
  block.start();
  const auto row_of = [&](int item) { return block.row_at(quot(item, Spec::kColumns)); };
  const auto channel_of = [&](int item) { return min(block.channel_of(item), Spec::kChannels - 1); };
  auto constants = spec.constants(row_of(threadIdx.x), channel_of(threadIdx.x));
  typename Spec::Operands operands;
  const auto await = [&] {
    await_inputs(spec);
    operands = spec.operands(row_of(threadIdx.x), channel_of(threadIdx.x));
  };
  if constexpr (Spec::kStages) {
    StagedRows<Spec> rows;
    rows.fetch_gains(spec, block.row_at(rows.slot));
    await();
    rows.stage(spec, block.row_at(rows.slot), block.shared.staged, block.shared.scratch);
  } else {
    await();
  }
#pragma unroll 1
  while (true) {
    if constexpr (Spec::kBits != 0 && !kSame<typename Spec::Element, f16>) {
      block.multiply(PlainSums<Spec, Work::kFragments>{});
    } else {
      block.multiply(TensorSums<Spec, Work::kFragments>{});
    }
    block.finish(threadIdx.x, constants, operands);
#pragma unroll 4
    for (int item = threadIdx.x + Spec::kThreads; item < Spec::kRows * Spec::kColumns; item += Spec::kThreads) {
      block.finish(item, spec.constants(row_of(item), channel_of(item)), spec.operands(row_of(item), channel_of(item)));
    }
    if (!block.has_next()) return;
    block.tile += Spec::kBlocks;
    block.side ^= 1;
    constants = spec.constants(row_of(threadIdx.x), channel_of(threadIdx.x));
    operands = spec.operands(row_of(threadIdx.x), channel_of(threadIdx.x));
  }
}
