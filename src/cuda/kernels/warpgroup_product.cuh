// A convolution or matrix product on Hopper, as a pipeline (pipeline.cuh). One warp copies weights and never waits for
// earlier kernels, another copies inputs, and a team of kGroups warpgroups multiplies a tile.
//
// With kOneTile, the grid is (column tiles, row tiles, splits). Otherwise kWorkers take the tiles in turn. A worker is
// a block or, with kPair, two that take neighbouring rows and share each copy of the weights. Its kTeams take its tiles
// in turn, so that one stores its results while another multiplies. Weights that fit stay from tile to tile.
//
// The sum runs over blocks of kRowBytes of channels and, within each, over the filter's taps. Inputs arrive as
//   Rows:    consecutive rows of a matrix;
//   Windows: one tap of consecutive output pixels (im2col);
//   Patch:   the pixels under squares of 8 x 8 outputs, once for all taps of one layer of the filter, which each
//            read it from another offset.
// With kSplits > 1, the blocks of a cluster share out the sum of one tile and add it up through shared memory.
#pragma once

#include "kernels/pipeline.cuh"
#include "kernels/product.cuh"

enum class Feed { Rows, Windows, Patch };

/// Rows from `first` on of a matrix that has `rows` of them, through a map that does not know how many. The second
/// axis ends at 2^30, and the copy starts so far along it that the last row is its end. The third axis steps forward by
/// `rows` and the fourth, whose stride is 2^34 less a row, back by 2^30 rows, since addresses wrap at 2^64.
PN_DEVICE void copy_open_rows(void* shared, const TensorMap& map, int channel, int first, int rows, Barrier* barrier) {
  constexpr int kEnd = 1 << 30;
  copy_box(shared, map, channel, kEnd - rows + first, rows, kEnd, barrier);
}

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
  static constexpr int kTapBytes = Spec::kMatrices * Spec::kColumns * Spec::kRowBytes;
  static constexpr int kWeightBytes = Spec::kTapsPerStage * kTapBytes;
  static constexpr int kBlocks = Spec::kPair ? 2 : 1;  // Of a worker.
  static constexpr bool kWeightsStay = Spec::kWeightsStay;
  static constexpr bool kInputsStay = Spec::kOneTile && Spec::kInputStages == kStepsPerSplit;
  /// Whether a worker meets several tiles of columns.
  static constexpr bool kRoams = !Spec::kOneTile && (Spec::kRowsFirst || Spec::kWorkers % Spec::kColumnTiles != 0);
  static constexpr int kTableFloats = Spec::kTableRows * Spec::kColumns;
  using Sums = WarpSums<Spec, Spec::kSlabs, Spec::kColumns>;
  using InputRing = Ring<Spec::kInputStages>;
  using WeightRing = Ring<Spec::kWeightStages>;
  /// When splits are added up, an item is one piece from each lane of a warp.
  static constexpr int kItems = kWarps * Sums::kPieces;
  static constexpr int kItemsPerSplit = (kItems + Spec::kSplits - 1) / Spec::kSplits;
  static constexpr int kQuads = sizeof(typename Sums::Values) / 16;

  struct Shared {
    u8 inputs[Spec::kInputStages][Spec::kInputBytes];
    u8 weights[Spec::kWeightStages][kWeightBytes];
    Vec<u32, 4> partial[Spec::kSplits > 1 ? Spec::kSplits* kItemsPerSplit* kQuads * 32 : 1];
    alignas(16) float tables[kRoams ? Spec::kTeams : 1][kTableFloats > 0 ? kTableFloats : 4];
    Pipe<Spec::kInputStages, kInputsStay> input_pipe;
    Pipe<Spec::kWeightStages, kWeightsStay, kBlocks> weight_pipe;
    Turns<Spec::kTeams> turns;
    Barrier partial_full;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes && !(kWeightsStay && (kRoams || Spec::kPair)));

  struct Tile {
    int row, column;
  };
  struct Pixel {
    int image, y, x;  // In a volume, each layer counts as an image.
  };

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int split = Spec::kSplits > 1 ? spec.block.z : 0;
  const int first_step = split * kStepsPerSplit;
  const int steps = kInputSteps % Spec::kSplits == 0 ? kStepsPerSplit : min(kStepsPerSplit, kInputSteps - first_step);
  const int worker = Spec::kOneTile ? 0 : quot(spec.block.x, kBlocks), rank = rest(spec.block.x, kBlocks);
  const int role = warp_in_block();
  const int team = Spec::kTeams > 1 ? quot(role, kWarps) : 0, warp = role - team * kWarps;
  const int lane = threadIdx.x % 32;

  /// A band is the tiles of rows that a worker takes together, and a job is one band of one tile of columns.
  PN_DEVICE int jobs() const { return spec.bands() * Spec::kColumnTiles; }
  PN_DEVICE int band_of(int job) const {
    return Spec::kRowsFirst ? rest(job, spec.by_bands()) : quot(job, Spec::kColumnTiles);
  }

  PN_DEVICE Tile tile_of(int job) const {
    if constexpr (Spec::kOneTile) return {int(spec.block.y), int(spec.block.x)};
    const int band = Spec::kBackwards ? spec.bands() - 1 - band_of(job) : band_of(job);
    // A block with no rows of its own repeats its partner's, since it must still copy its share of the weights.
    return {Spec::kPair ? min(2 * band + rank, spec.row_tiles() - 1) : band,
            Spec::kRowsFirst ? quot(job, spec.by_bands()) : rest(kRoams ? job : worker, Spec::kColumnTiles)};
  }

  /// Calls body(tile, whether it is the first) for every kEvery-th tile of this worker, from the one at `first` on.
  template <int kEvery = 1, class Body>
  PN_DEVICE void for_each_tile(const Body& body, int first = 0) const {
    const int start = worker + first * Spec::kWorkers;
    if (kEvery > 1 && start >= jobs()) return;
    int job = start;
#pragma unroll 1
    do {
      body(tile_of(job), job == start);
    } while (!Spec::kOneTile && (job += kEvery * Spec::kWorkers) < jobs());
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

  PN_DEVICE void init_barriers() const {
    if (role == 0 && elect_one()) shared.input_pipe.set_up(kWarps, spec.block.is_repeat);
    if (role == 1 && elect_one()) shared.weight_pipe.set_up(kWarps, spec.block.is_repeat);
    if (Spec::kTeams > 1 && role == 2 && elect_one()) shared.turns.set_up(kWarps, spec.block.is_repeat);
    if (Spec::kSplits > 1 && role == 2 && elect_one()) {
      set_up_barrier(&shared.partial_full, 1, spec.block.is_repeat);
      const int items = (kItems - split + Spec::kSplits - 1) / Spec::kSplits;
      arrive_expecting(&shared.partial_full, items * Spec::kSplits * kQuads * 32 * 16);
    }
    share_barriers<(Spec::kSplits > 1 || Spec::kPair)>();
  }

  /// One tap's weights arrive in two halves if they come from two matrices, or by two blocks.
  PN_DEVICE void copy_weights() const {
    constexpr int kParts = Spec::kPair || Spec::kMatrices > 1 ? 2 : 1, kPartBytes = kTapBytes / kParts;
    constexpr int kOwnParts = kParts / kBlocks;
    const int count = steps * kWeightStepsPerInput;
    WeightRing ring;
    for_each_tile([&](Tile tile, bool first) {
      if (kWeightsStay && !first) return;
      const auto source = [&](int step, int tap, int part) {
        const u8* const start = Spec::kMatrices > 1 ? spec.matrix(part) + tile.column * kPartBytes
                                                    : spec.matrix(0) + tile.column * kTapBytes + part * kPartBytes;
        return start + i64{(first_step * kWeightStepsPerInput + step) * Spec::kTapsPerStage + tap} * Spec::kLineBytes;
      };
#pragma unroll 1
      for (int step = 0; step < count; ++step, ring.advance()) {
        // While earlier kernels finish, the weights that do not fit yet can at least reach the L2 cache.
        if (!kWeightsStay && first && step == Spec::kWeightStages) {
          constexpr int kAlike =
              Spec::kOneTile || Spec::kRowsFirst ? Spec::kWorkers : Spec::kWorkers / Spec::kColumnTiles;
          const int sharers = max(min(kAlike, spec.bands()), 1);
#pragma unroll 1
          for (int later = step + (Spec::kOneTile ? tile.row : band_of(worker)); later < count; later += sharers) {
            for (int part = 0; part < kOwnParts; ++part) prefetch_bulk(source(later, 0, rank + part), kPartBytes);
          }
        }
        Barrier* const full = shared.weight_pipe.fill(ring, kWeightBytes);
#pragma unroll
        for (int i = 0; i < Spec::kTapsPerStage * kOwnParts; ++i) {
          const int tap = i / kOwnParts, part = rank + i % kOwnParts;
          u8* const to = shared.weights[ring.stage] + tap * kTapBytes + part * kPartBytes;
          if constexpr (Spec::kPair) {
            copy_bulk_to_pair(to, source(step, tap, part), kPartBytes, full);
          } else {
            copy_bulk(to, source(step, tap, part), kPartBytes, full);
          }
        }
      }
    });
    shared.weight_pipe.drain(ring);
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
    InputRing ring;
    if (!spec.block.is_repeat) spec.prepare_maps();
    for_each_tile([&](Tile tile, bool first_tile) {
      const Pixel first = first_pixel(tile.row);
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
      if (first_tile) await_inputs(spec);
#pragma unroll(kInputsStay || kStepsPerSplit <= 4 ? kStepsPerSplit : 1)
      for (int step = 0; step < kStepsPerSplit; ++step, ring.advance()) {
        if (step == steps) break;
        u8* const to = shared.inputs[ring.stage];
        int channel;
        const TensorMap& map = spec.source(block, tile.column, channel);
        Barrier* const full = shared.input_pipe.fill(ring, Spec::kCopiedBytes);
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
          copy_open_rows(to, map, channel, tile.row * kTileRows, spec.rows(), full);
        } else if constexpr (Spec::kFeed == Feed::Rows) {
          copy_box(to, map, channel, tile.row * kTileRows, full);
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

  PN_DEVICE void multiply_tile(Sums& mine, InputRing& inputs, WeightRing& weights, bool first_tile) const {
    constexpr int kGroupBytes = (kPatch ? Spec::kPatchWidth * Spec::kStrideY : 8) * Spec::kRowBytes;
    const u64 first_input = matrix_descriptor<Spec::kRowBytes, kGroupBytes>(
        shared.inputs[0] + input_offset(quot(warp, 4) * Spec::kSlabs, 0));
    const u64 first_weights = matrix_descriptor<Spec::kRowBytes>(shared.weights);
    const auto release = [&](bool input_too) {
      shared.weight_pipe.release(weights.previous());
      if (input_too) shared.input_pipe.release(inputs.previous());
    };
#pragma unroll 1
    for (int step = 0; step < steps; ++step, inputs.advance()) {
#pragma unroll
      for (int part = 0; part < kWeightStepsPerInput; ++part, weights.advance()) {
        const u64 a = moved_on(first_input, inputs.stage * Spec::kInputBytes);
        const u64 b = moved_on(first_weights, weights.stage * kWeightBytes);
        if (!kWeightsStay || first_tile) shared.weight_pipe.await(weights);
        if (part == 0) shared.input_pipe.await(inputs);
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
    shared.turns.pass(team);
    wait_for_products<0>();
    release(true);
#pragma unroll
    for (int slab = 0; slab < Spec::kSlabs; ++slab) pin_all(mine.sums[slab]);
  }

  /// Item i belongs to split i % kSplits, where the warps take turns at the items.
  PN_DEVICE void multiply_and_add_splits() const {
    constexpr int kTurns = (kItemsPerSplit + kWarps - 1) / kWarps;
    const int first_channel = spec.block.x * Spec::kColumns;
    const auto item_at = [&](int turn) { return (turn * kWarps + warp) * Spec::kSplits + split; };
    const auto row_at = [&](int item) {
      return row_of(spec.block.y, quot(item, Sums::kPieces), rest(item, Sums::kRows));
    };
    const auto column_at = [&](int item) { return Sums::column_of(rest(item, Sums::kPieces)); };
    typename Spec::Operands operands[kTurns];
    typename Spec::RowLoads row_loads[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int item = min(item_at(turn), kItems - 1);
      operands[turn] = spec.fetch(max(row_at(item), 0), quot(first_channel + column_at(item), Spec::kVector));
      row_loads[turn] = spec.load_row(max(row_at(item), 0));
    }
    Sums mine;
    InputRing inputs;
    WeightRing weights;
    multiply_tile(mine, inputs, weights, true);
#pragma unroll
    for (int piece = 0; piece < Sums::kPieces; ++piece) {
      const int item = warp * Sums::kPieces + piece;
      const auto values = mine.values_of(piece);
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
      const int row = row_at(item), vector = quot(first_channel + column_at(item), Spec::kVector);
      Moments moments;
      spec.finish(row >= 0, max(row, 0), vector, total, shared.tables[0] + column_at(item), operands[turn],
                  spec.settle(row_loads[turn]), moments);
      store_moments(spec, row, quot(vector, 4), moments);
    }
  }

  /// Over the team's last one, while the products run.
  PN_DEVICE void start_copying_table(int column) const {
    sync_some<32 * kWarps>(2 + team);
#pragma unroll
    for (int first = 0; first < kTableFloats; first += 128 * kWarps) {
      const int i = first + (warp * 32 + lane) * 4;
      if (i < kTableFloats) copy_async(shared.tables[team] + i, spec.channel_table + column * kTableFloats + i);
    }
    commit_copies();
  }

  PN_DEVICE void multiply_tiles() const {
    constexpr bool kRenewsTable = kRoams && kTableFloats > 0;
    InputRing inputs;
    WeightRing weights;
    const auto pass_over_tile = [&] {
      inputs.template skip<kInputSteps>();
      if (!kWeightsStay) weights.template skip<kInputSteps * kWeightStepsPerInput>();
    };
    for (int earlier = 0; earlier < team; ++earlier) pass_over_tile();
    int turn = 0;
    const auto take_tile = [&](Tile tile, bool first) {
      if constexpr (kRenewsTable) start_copying_table(tile.column);
      Sums mine;
#pragma unroll
      for (int i = 0; i < Sums::kRows; ++i) mine.rows[i] = row_of(tile.row, warp, i);
      mine.fetch_ahead(spec, tile.column * Spec::kColumns);
      shared.turns.take(team, turn);
      multiply_tile(mine, inputs, weights, first);
      for (int other = 1; other < Spec::kTeams; ++other) pass_over_tile();
      if constexpr (kRenewsTable) {
        wait_for_copies<0>();
        sync_some<32 * kWarps>(2 + team);
      }
      mine.finish(spec, tile.column * Spec::kColumns, shared.tables[kRoams ? team : 0]);
    };
    for_each_tile<Spec::kTeams>(take_tile, team);
  }

  PN_DEVICE void multiply() const {
    if constexpr (!kRoams) {
      copy_channel_table<Spec, 128 * Spec::kWarpgroups>(spec, shared.tables[0], tile_of(worker).column);
      sync_some<128 * Spec::kWarpgroups>(1);
    }
    await_inputs(spec);
    if constexpr (Spec::kSplits > 1) {
      multiply_and_add_splits();
    } else {
      multiply_tiles();
    }
  }
};

template <class Spec>
PN_DEVICE void warpgroup_product(const Spec& spec) {
  const WarpgroupProduct<Spec> block{spec};
  constexpr bool kMayIdle = !Spec::kOneTile && i64{Spec::Bands::kLeast} * Spec::kColumnTiles < Spec::kWorkers;
  if (kMayIdle && block.worker >= block.jobs()) return leave_idle(spec);
  block.init_barriers();
  take_roles<Spec>(
      block.role, [&] { block.multiply(); }, [&] { block.copy_inputs(); }, [&] { block.copy_weights(); });
}
