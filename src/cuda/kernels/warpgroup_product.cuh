// A convolution or matrix product on Hopper. The grid is (column tiles, workers, splits): a block keeps to one tile
// of columns and works through tiles of rows. One warp copies weights and never waits for earlier kernels, another
// copies inputs, and kGroups warpgroups multiply. Weights that fit stay in shared memory from tile to tile.
//
// The sum runs over blocks of kRowBytes of channels and, within each, over the filter's taps. Inputs arrive as
//   Rows:    consecutive rows of a matrix;
//   Windows: one tap of consecutive output pixels (im2col);
//   Patch:   the pixels under squares of 8 x 8 outputs, once for all taps of one layer of the filter, which each read
//   it
//            from another offset.
// With kSplits > 1, the blocks of a cluster share out the sum of one tile and add it up through shared memory.
#pragma once

#include "kernels/product.cuh"
#include "kernels/tma.cuh"
#include "kernels/wgmma.cuh"

enum class Feed { Rows, Windows, Patch };

/// Rows from `first` on of a matrix that has `rows` of them, through a map that does not know how many. The second
/// axis ends at 2^30, and the copy starts so far along it that the last row is its end. The third axis steps forward by
/// `rows` and the fourth, whose stride is 2^34 less a row, back by 2^30 rows, since addresses wrap at 2^64.
PN_DEVICE void copy_open_rows(void* shared, const TensorMap& map, int channel, int first, int rows, Barrier* barrier) {
  constexpr int kEnd = 1 << 30;
  copy_box(shared, map, channel, kEnd - rows + first, rows, kEnd, barrier);
}

/// A position in a ring of stages.
template <int kStages>
struct Ring {
  int stage = 0, parity = 0;

  PN_DEVICE int previous() const { return (stage == 0 ? kStages : stage) - 1; }
  PN_DEVICE void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
};

template <class Spec>
struct WarpgroupProduct {
  static constexpr bool kPatch = Spec::kFeed == Feed::Patch;
  static constexpr int kTaps = Spec::kFilterHeight * Spec::kFilterWidth;  // Of one layer.
  static constexpr int kTileRows = 64 * Spec::kGroups * Spec::kSlabs;
  static constexpr int kWarps = 4 * Spec::kGroups;
  /// An input step is one stage of inputs; the stages of weights that it meets hold kTapsPerStage taps each.
  static constexpr int kInputSteps = Spec::kChannelBlocks * Spec::kFilterLayers * (kPatch ? 1 : kTaps);
  static constexpr int kStepsPerSplit = (kInputSteps + Spec::kSplits - 1) / Spec::kSplits;
  static constexpr int kWeightStepsPerInput = kPatch ? kTaps / Spec::kTapsPerStage : 1;
  static constexpr int kTapBytes = Spec::kColumns * Spec::kRowBytes;
  static constexpr int kWeightBytes = Spec::kTapsPerStage * kTapBytes;
  static constexpr bool kWeightsStay = Spec::kWeightStages == kStepsPerSplit * kWeightStepsPerInput;
  static constexpr bool kInputsStay = Spec::kOneTile && Spec::kInputStages == kStepsPerSplit;
  using Sums = WarpSums<Spec, Spec::kSlabs, Spec::kColumns>;
  /// When splits are added up, an item is one vector from each lane of a warp.
  static constexpr int kItems = kWarps * Sums::kVectors;
  static constexpr int kItemsPerSplit = (kItems + Spec::kSplits - 1) / Spec::kSplits;
  static constexpr int kQuads = Spec::kVector / 4;

  struct Shared {
    u8 inputs[Spec::kInputStages][Spec::kInputBytes];
    u8 weights[Spec::kWeightStages][kWeightBytes];
    Vec<u32, 4> partial[Spec::kSplits > 1 ? Spec::kSplits* kItemsPerSplit* kQuads * 32 : 1];
    alignas(16) float table[Spec::kTableRows * Spec::kColumns];
    Barrier input_full[Spec::kInputStages], input_free[Spec::kInputStages];
    Barrier weights_full[Spec::kWeightStages], weights_free[Spec::kWeightStages];
    Barrier partial_full;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  struct Pixel {
    int image, y, x;  // In a volume, each layer counts as an image.
  };

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int split = Spec::kSplits > 1 ? spec.block.z : 0;
  const int first_step = split * kStepsPerSplit;
  const int steps = kInputSteps % Spec::kSplits == 0 ? kStepsPerSplit : min(kStepsPerSplit, kInputSteps - first_step);
  const int first_channel = spec.block.x * Spec::kColumns;
  const int warp = shuffle(threadIdx.x / 32, 0);  // Which tells the compiler that a warp's lanes agree.
  const int lane = threadIdx.x % 32;

  template <class Body>
  PN_DEVICE void for_each_tile(const Body& body) const {
    int tile = spec.block.y;
#pragma unroll 1
    do {
      body(Spec::kBackwards ? spec.row_tiles() - 1 - tile : tile, tile == spec.block.y);
    } while (!Spec::kOneTile && (tile += Spec::kWorkers) < spec.row_tiles());
  }

  PN_DEVICE Pixel first_pixel(int tile) const {
    if constexpr (Spec::kFeed == Feed::Rows) {
      return {};
    } else {
      constexpr int kDown = kTileRows / 64 / Spec::kSquaresAcross;
      constexpr int kTileWidth = kPatch ? 8 * Spec::kSquaresAcross : 1, kTileHeight = kPatch ? 8 * kDown : 1;
      const int place = kPatch ? tile : tile * kTileRows;
      const int within = rest(place, spec.by_tiles_in_image());
      return {quot(place, spec.by_tiles_in_image()), quot(within, spec.by_tiles_along()) * kTileHeight,
              rest(within, spec.by_tiles_along()) * kTileWidth};
    }
  }

  /// The result's row for this lane's row `index` of warp `of_warp`, or -1.
  PN_DEVICE int row_of(int tile, int of_warp, int index) const {
    const int slab = quot(of_warp, 4) * Spec::kSlabs + index / 2, eighth = rest(of_warp, 4) * 2 + index % 2;
    if constexpr (kPatch) {
      const Pixel first = first_pixel(tile);
      const int y = first.y + quot(slab, Spec::kSquaresAcross) * 8 + eighth;
      const int x = first.x + rest(slab, Spec::kSquaresAcross) * 8 + lane / 4;
      return y < spec.height() && x < spec.width() ? (first.image * spec.height() + y) * spec.width() + x : -1;
    } else {
      const int row = tile * kTileRows + slab * 64 + eighth * 8 + lane / 4;
      constexpr bool kWholeTiles = Spec::Rows::kFactor % kTileRows == 0;
      if (kWholeTiles) __builtin_assume(row >= 0);
      return kWholeTiles || row < spec.rows() ? row : -1;
    }
  }

  template <int kStages>
  PN_DEVICE void init_ring(Barrier (&full)[kStages], Barrier (&free)[kStages], bool stays) const {
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      set_up_barrier(&full[i], 1, spec.block.is_repeat);
      if (!stays) set_up_barrier(&free[i], kWarps, spec.block.is_repeat);
    }
  }

  PN_DEVICE void init_barriers() const {
    if (warp == 0 && elect_one()) init_ring(shared.input_full, shared.input_free, kInputsStay);
    if (warp == 1 && elect_one()) init_ring(shared.weights_full, shared.weights_free, kWeightsStay);
    if (Spec::kSplits > 1 && warp == 2 && elect_one()) {
      set_up_barrier(&shared.partial_full, 1, spec.block.is_repeat);
      const int items = (kItems - split + Spec::kSplits - 1) / Spec::kSplits;
      arrive_expecting(&shared.partial_full, items * Spec::kSplits * kQuads * 32 * 16);
    }
    publish_barriers();
    sync_block();
    if constexpr (Spec::kSplits > 1) {
      arrive_in_cluster_relaxed();
      wait_for_cluster();
    }
  }

  PN_DEVICE void copy_weights() const {
    const u8* const weights = spec.weights + spec.block.x * kTapBytes +
                              i64{first_step} * (kWeightStepsPerInput * Spec::kTapsPerStage) * Spec::kLineBytes;
    const auto line_of = [&](int step, int tap) {
      return weights + i64{step * Spec::kTapsPerStage + tap} * Spec::kLineBytes;
    };
    const int count = steps * kWeightStepsPerInput;
    Ring<Spec::kWeightStages> ring;
    for_each_tile([&](int, bool first) {
      if (kWeightsStay && !first) return;
#pragma unroll 1
      for (int step = 0; step < count; ++step, ring.advance()) {
        // While earlier kernels finish, the weights that do not fit yet can at least reach the L2 cache.
        if (!kWeightsStay && first && step == Spec::kWeightStages) {
#pragma unroll 1
          for (int later = step + spec.block.y; later < count; later += min(Spec::kWorkers, spec.row_tiles())) {
            prefetch_bulk(line_of(later, 0), kTapBytes);
          }
        }
        if (!kWeightsStay) wait_for_phase(&shared.weights_free[ring.stage], ring.parity ^ 1);
        arrive_expecting(&shared.weights_full[ring.stage], kWeightBytes);
#pragma unroll
        for (int tap = 0; tap < Spec::kTapsPerStage; ++tap) {
          copy_bulk(shared.weights[ring.stage] + tap * kTapBytes, line_of(step, tap), kTapBytes,
                    &shared.weights_full[ring.stage]);
        }
      }
    });
  }

  /// Counts on by one, and says whether that led back to zero.
  template <int kExtent>
  static PN_DEVICE bool wraps(int& count) {
    if (kExtent > 1 && ++count < kExtent) return false;
    count = 0;
    return true;
  }

  PN_DEVICE void copy_inputs() const {
    constexpr int kAcross = kPatch ? 1 : Spec::kFilterWidth, kDown = kPatch ? 1 : Spec::kFilterHeight;
    Ring<Spec::kInputStages> ring;
    if (!spec.block.is_repeat) spec.prepare_maps();
    for_each_tile([&](int tile, bool first_tile) {
      const Pixel first = first_pixel(tile);
      const int x = first.x * Spec::kStrideX - Spec::kPadX, y = first.y * Spec::kStrideY - Spec::kPadY;
      int z = 0, image = first.image;
      if constexpr (Spec::kVolume) {
        z = rest(image, spec.by_layers()) * Spec::kStrideZ - Spec::kPadZ;
        image = quot(image, spec.by_layers());
      }
      // One thread issues every copy, so it counts rather than divides.
      int block = quot(first_step, kAcross * kDown * Spec::kFilterLayers);
      int tap_z = rest(quot(first_step, kAcross * kDown), Spec::kFilterLayers);
      int tap_y = rest(quot(first_step, kAcross), kDown);
      int tap_x = rest(first_step, kAcross);
      if (first_tile) await_inputs<Spec>();
#pragma unroll(kInputsStay || kStepsPerSplit <= 4 ? kStepsPerSplit : 1)
      for (int step = 0; step < kStepsPerSplit; ++step, ring.advance()) {
        if (step == steps) break;
        u8* const to = shared.inputs[ring.stage];
        Barrier* const full = &shared.input_full[ring.stage];
        int channel;
        const TensorMap& map = spec.source(block, channel);
        if (!kInputsStay) wait_for_phase(&shared.input_free[ring.stage], ring.parity ^ 1);
        arrive_expecting(full, Spec::kCopiedBytes);
        if constexpr (kPatch) {
          // A stride splits the columns of pixels into planes, so that a tap's eight pixels lie side by side.
          for (int plane = 0; plane < Spec::kStrideX; ++plane) {
            u8* const part = to + plane * (Spec::kInputBytes / Spec::kStrideX);
            if constexpr (Spec::kVolume) {
              copy_box(part, map, channel, x + plane, y, z + tap_z * Spec::kDilationZ, image, full);
            } else {
              copy_box(part, map, channel, x + plane, y, image, full);
            }
          }
        } else if constexpr (Spec::kOpenRows) {
          copy_open_rows(to, map, channel, tile * kTileRows, spec.rows(), full);
        } else if constexpr (Spec::kFeed == Feed::Rows) {
          copy_box(to, map, channel, tile * kTileRows, full);
        } else if constexpr (Spec::kVolume) {
          copy_windows(to, map, channel, x, y, z, image, tap_x * Spec::kDilationX, tap_y * Spec::kDilationY,
                       tap_z * Spec::kDilationZ, full);
        } else {
          copy_windows(to, map, channel, x, y, image, tap_x * Spec::kDilationX, tap_y * Spec::kDilationY, full);
        }
        if (wraps<kAcross>(tap_x) && wraps<kDown>(tap_y) && wraps<Spec::kFilterLayers>(tap_z)) ++block;
      }
    });
  }

  /// Where a slab's rows for one tap start within a stage, in bytes.
  static PN_DEVICE int input_offset(int slab, int tap) {
    if constexpr (!kPatch) return slab * 64 * Spec::kRowBytes;
    const int reach = rest(tap, Spec::kFilterWidth) * Spec::kDilationX;
    const int y =
        quot(slab, Spec::kSquaresAcross) * 8 * Spec::kStrideY + quot(tap, Spec::kFilterWidth) * Spec::kDilationY;
    const int x = rest(slab, Spec::kSquaresAcross) * 8 + quot(reach, Spec::kStrideX);
    return rest(reach, Spec::kStrideX) * (Spec::kInputBytes / Spec::kStrideX) +
           (y * Spec::kPatchWidth + x) * Spec::kRowBytes;
  }

  PN_DEVICE void multiply_tile(Sums& mine, Ring<Spec::kInputStages>& inputs, Ring<Spec::kWeightStages>& weights,
                               bool first_tile) const {
    constexpr int kGroupBytes = (kPatch ? Spec::kPatchWidth * Spec::kStrideY : 8) * Spec::kRowBytes;
    const u64 first_input = matrix_descriptor<Spec::kRowBytes, kGroupBytes>(
        shared.inputs[0] + input_offset(quot(warp, 4) * Spec::kSlabs, 0));
    const u64 first_weights = matrix_descriptor<Spec::kRowBytes>(shared.weights);
    const auto release = [&](bool input_too) {
      if (!kWeightsStay && lane == 0) arrive(&shared.weights_free[weights.previous()]);
      if (!kInputsStay && input_too && lane == 0) arrive(&shared.input_free[inputs.previous()]);
    };
#pragma unroll 1
    for (int step = 0; step < steps; ++step, inputs.advance()) {
#pragma unroll
      for (int part = 0; part < kWeightStepsPerInput; ++part, weights.advance()) {
        const u64 a = moved_on(first_input, inputs.stage * Spec::kInputBytes);
        const u64 b = moved_on(first_weights, weights.stage * kWeightBytes);
        if (!kWeightsStay || first_tile) wait_for_phase(&shared.weights_full[weights.stage], weights.parity);
        if (part == 0) wait_for_phase(&shared.input_full[inputs.stage], inputs.parity);
        begin_products();
#pragma unroll
        for (int tap = 0; tap < Spec::kTapsPerStage; ++tap) {
#pragma unroll
          for (int depth = 0; depth < Spec::kRowBytes; depth += 32) {
#pragma unroll
            for (int slab = 0; slab < Spec::kSlabs; ++slab) {
              multiply_async<typename Spec::Element>(
                  mine.sums[slab], moved_on(a, input_offset(slab, part * Spec::kTapsPerStage + tap) + depth),
                  moved_on(b, tap * kTapBytes + depth), part + tap + depth > 0 || step > 0);
            }
          }
        }
        commit_products();
        if ((kInputsStay && kWeightsStay) || kInputSteps * kWeightStepsPerInput == 1) continue;
        wait_for_products<1>();
        if (step + part > 0) release(part == 0);
      }
    }
    wait_for_products<0>();
    release(true);
#pragma unroll
    for (int i = 0; i < Spec::kSlabs * Spec::kColumns / 2; ++i) pin(mine.sums[i % Spec::kSlabs][i / Spec::kSlabs]);
  }

  /// Item i belongs to split i % kSplits, where the warps take turns at the items.
  PN_DEVICE void multiply_and_add_splits() const {
    constexpr int kTurns = (kItemsPerSplit + kWarps - 1) / kWarps;
    const auto item_at = [&](int turn) { return (turn * kWarps + warp) * Spec::kSplits + split; };
    const auto row_at = [&](int item) {
      return row_of(spec.block.y, quot(item, Sums::kVectors), rest(item, Sums::kRows));
    };
    const auto column_at = [&](int item) { return Sums::column_of(rest(item, Sums::kVectors)); };
    typename Spec::Operands operands[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int item = min(item_at(turn), kItems - 1);
      operands[turn] = spec.fetch(max(row_at(item), 0), quot(first_channel + column_at(item), Spec::kVector));
    }
    Sums mine;
    Ring<Spec::kInputStages> inputs;
    Ring<Spec::kWeightStages> weights;
    multiply_tile(mine, inputs, weights, true);
#pragma unroll
    for (int vector = 0; vector < Sums::kVectors; ++vector) {
      const int item = warp * Sums::kVectors + vector;
      const auto values = mine.values_of(vector);
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        Vec<u32, 4> words;
        for (int i = 0; i < 4; ++i) words.at[i] = __float_as_uint(values.at[quad * 4 + i]);
        const int slot = (split * kItemsPerSplit + quot(item, Spec::kSplits)) * kQuads + quad;
        send_to_block(&shared.partial[slot * 32 + lane], rest(item, Spec::kSplits), words, &shared.partial_full);
      }
    }
    wait_for_phase(&shared.partial_full, 0);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int item = item_at(turn);
      if (item >= kItems) break;
      typename Sums::Values total{};
#pragma unroll
      for (int i = 0; i < Spec::kSplits * kQuads; ++i) {
        const int slot = (i / kQuads * kItemsPerSplit + turn * kWarps + warp) * kQuads + i % kQuads;
        const Vec<u32, 4> words = shared.partial[slot * 32 + lane];
        for (int j = 0; j < 4; ++j) total.at[i % kQuads * 4 + j] += __uint_as_float(words.at[j]);
      }
      const int row = row_at(item), column = column_at(item);
      spec.finish(row >= 0, max(row, 0), quot(first_channel + column, Spec::kVector), total, shared.table + column,
                  operands[turn]);
    }
  }

  PN_DEVICE void multiply() const {
    copy_channel_table<Spec, 32 * kWarps>(spec, shared.table, spec.block.x);
    sync_some<32 * kWarps>(1);
    await_inputs<Spec>();
    if constexpr (Spec::kSplits > 1) {
      multiply_and_add_splits();
    } else {
      Ring<Spec::kInputStages> inputs;
      Ring<Spec::kWeightStages> weights;
      for_each_tile([&](int tile, bool first) {
        Sums mine;
#pragma unroll
        for (int i = 0; i < Sums::kRows; ++i) mine.rows[i] = row_of(tile, warp, i);
        mine.fetch_ahead(spec, first_channel);
        multiply_tile(mine, inputs, weights, first);
        mine.finish(spec, first_channel, shared.table);
      });
    }
  }
};

template <class Spec>
PN_DEVICE void warpgroup_product(const Spec& spec) {
  constexpr bool kMayIdle = !Spec::kOneTile && Spec::RowTiles::kLeast < Spec::kWorkers;
  if (kMayIdle && spec.block.y >= spec.row_tiles()) return leave_idle<Spec>();
  const WarpgroupProduct<Spec> block{spec};
  block.init_barriers();
  if (block.warp < block.kWarps) {
    block.multiply();
  } else if (block.warp == block.kWarps) {
    if (elect_one()) block.copy_inputs();
  } else {
    if (elect_one()) block.copy_weights();
  }
}
