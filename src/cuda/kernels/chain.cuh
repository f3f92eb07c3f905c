// One or more layers in one kernel, each in a type of 8 or 16 bits. A block owns a tile of the last layer's pixels and
// computes all that the tile needs of the earlier layers, keeping them in shared memory. Its weights arrive while the
// kernel before it still runs.
//
// The blocks along the grid's y axis share out the output channels of each stage with kShared. Where that is not the
// last stage they form a cluster, and write their results into each other's planes.
#pragma once

#include "kernels/chain_planes.cuh"
#include "kernels/exchange.cuh"
#include "kernels/product.cuh"

/// A run of a stage's input channels: kSteps times 32 bytes, from kChannel on. The window of the stage's first pixel
/// has its corner at (kRow, kColumn) of the plane.
template <class From, int kRow, int kColumn, int kChannel, int kSteps>
struct Feed {};

/// On which a block counts the bytes of the stage's plane, as they come from all the blocks of its cluster.
template <class Stage>
PN_DEVICE Barrier* barrier_of() {
  return reinterpret_cast<Barrier*>(shared_memory() + Stage::kBarrierAt);
}

/// A warp's task: kRowTiles x 16 pixels by kBlocks x 16 channels. The weights are packed so that a thread's sums are
/// of kWidth adjacent channels.
template <class Spec, class Stage>
struct Task {
  using Plane = typename Stage::Plane;
  using Element = typename Stage::Element;
  static constexpr bool kInBytes = sizeof(Element) == 1;
  using Sum = Either<kSame<Element, i8> || kSame<Element, u8>, int, float>;
  static constexpr int kM = Stage::kRowTiles;
  static constexpr int kN = Stage::kBlocks;
  static constexpr int kWidth = kN % 2 == 0 ? 8 : 4;
  static constexpr int kPixels = Plane::kRows * Plane::kColumns;
  static constexpr int kColumnTasks = Stage::kAllBlocks / kN;
  static constexpr int kCount = (kPixels + kM * 16 - 1) / (kM * 16) * kColumnTasks;
  static constexpr int kStepBytes = Stage::kDiagonal ? 64 : 512 * kN;

  int lane = threadIdx.x % 32;
  int first_pixel, column_task;
  float sums[kM][2 * kN][4];
  Sum raw[kM][2 * kN][4];
  Sum other_sums[2][4] = {};  // The smallest task alternates between two sets, to hide the products' latency.

  PN_DEVICE explicit Task(int number)
      : first_pixel(quot(number, kColumnTasks) * kM * 16), column_task(rest(number, kColumnTasks)) {}

  /// Counted from the block's first.
  PN_DEVICE int channel_of(int vector) const { return column_task * kN * 16 + (vector * 4 + lane % 4) * kWidth; }

  /// Calls visit(raw sum, sum, bias, scale) for each. Only 8-bit layers have scales, and only the first slice a bias.
  template <class Visit>
  PN_DEVICE void each_sum(int slice, const Visit& visit) {
    const float* bias = reinterpret_cast<const float*>(shared_memory() + Stage::kBiasAt);
#pragma unroll
    for (int vector = 0; vector < kN * 4 / kWidth; ++vector) {
      const auto biases = slice == 0 ? load<kWidth>(bias + channel_of(vector)) : Vec<float, kWidth>{};
      const auto scales = kInBytes ? load<kWidth>(bias + Stage::kAllBlocks * 16 + channel_of(vector)) : biases;
#pragma unroll
      for (int i = 0; i < kM * 2 * kWidth; ++i) {
        const int at = i % kWidth, m = i / kWidth / 2, n = vector * kWidth / 2 + at / 2,
                  j = i / kWidth % 2 * 2 + at % 2;
        visit(raw[m][n][j], sums[m][n][j], biases.at[at], scales.at[at]);
      }
    }
  }

  PN_DEVICE void multiply(int slice) {
    each_sum(slice, [](Sum& start, float&, float bias, float) { start = kInBytes ? 0 : bias; });
    const u8* weights = shared_memory() + Stage::kWeightsAt + (Stage::kDiagonal ? lane / 4 * 8 : lane * 16) +
                        (column_task * Stage::kSlices + slice) * (Stage::kAllSteps / Stage::kSlices) * kStepBytes;
    add_feeds(typename Stage::Feeds{}, slice, weights);
    if constexpr (kM * kN == 1) {
#pragma unroll
      for (int i = 0; i < 8; ++i) raw[0][i / 4][i % 4] += other_sums[i / 4][i % 4];
    }
    each_sum(slice,
             [](Sum total, float& sum, float bias, float scale) { sum = kInBytes ? fmaf(total, scale, bias) : total; });
  }

  template <class... Feeds>
  PN_DEVICE void add_feeds(List<Feeds...>, int slice, const u8*& weights) {
    (add_feed(Feeds{}, slice, weights), ...);
  }

  template <class From, int kRow, int kColumn, int kChannel, int kAllSteps>
  PN_DEVICE void add_feed(Feed<From, kRow, kColumn, kChannel, kAllSteps>, int slice, const u8*& weights) {
    constexpr int kSteps = kAllSteps / Stage::kSlices;
    constexpr int kStepCost = kM + kN + 2 * kM * kN;  // Code that runs once is worth keeping short.
    constexpr bool kUnrollsColumns = kSteps * kStepCost * Stage::kTapsX <= 200;
    constexpr bool kUnrollsRows = kSteps * kStepCost * Stage::kTapsX * Stage::kTapsY <= 200;
    int channel = kChannel + (slice * kSteps * 32 + lane / 16 * 16) / int(sizeof(Element));
    if constexpr (Stage::kGroupBlocks > 0) {
      const int block = column_task + (Stage::kShared && !From::kWindowed ? blockIdx.y * Stage::kAllBlocks : 0);
      channel += quot(block, Stage::kGroupBlocks) * Stage::kGroupBlocks * 16;
    }
    const u8* corners[kM];
#pragma unroll
    for (int m = 0; m < kM; ++m) {
      const Pixel<Plane> pixel(clamp_index(first_pixel + m * 16 + lane % 16, kPixels));
      corners[m] =
          element_in<From, u8>(pixel.row * Stage::kStrideY, pixel.column * Stage::kStrideX, channel * sizeof(Element));
    }
#pragma unroll(kUnrollsRows ? Stage::kTapsY : 1)
    for (int tap_y = 0; tap_y < Stage::kTapsY; ++tap_y) {
#pragma unroll(kUnrollsColumns ? Stage::kTapsX : 1)
      for (int tap_x = 0; tap_x < Stage::kTapsX; ++tap_x) {
        const int tap = offset_in<From>(kRow + tap_y * Stage::kDilationY, kColumn + tap_x * Stage::kDilationX);
#pragma unroll(kSteps* kStepCost <= 200 ? kSteps : 4)
        for (int step = 0; step < kSteps; ++step, weights += kStepBytes) add_step(corners, tap + step * 32, weights);
      }
    }
  }

  PN_DEVICE Vec<u32, 4> weight_fragments(const u8* weights) const {
    if constexpr (!Stage::kDiagonal) return *reinterpret_cast<const Vec<u32, 4>*>(weights);
    // A depthwise layer is a diagonal matrix, of which only the diagonal is stored.
    const auto pair = *reinterpret_cast<const Vec<u32, 2>*>(weights);
    Vec<u32, 4> words;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      words.at[i] = pair.at[i / 2] & (i % 2 * 4 + lane % 4 == (kInBytes ? lane / 8 : lane / 8 * 2 + i / 2) ? ~0U : 0U);
    return words;
  }

  PN_DEVICE void add_step(const u8* const (&corners)[kM], int offset, const u8* weights) {
    u32 a[kM][4];
#pragma unroll
    for (int m = 0; m < kM; ++m) load_matrices(a[m], corners[m] + offset);
#pragma unroll
    for (int n = 0; n < kN; ++n) {
      const Vec<u32, 4> b = weight_fragments(weights + n * 512);
#pragma unroll
      for (int i = 0; i < 2 * kM; ++i) {
        multiply_fragments<Element>(raw[i / 2][2 * n + i % 2], a[i / 2], b.at[i % 2 * 2], b.at[i % 2 * 2 + 1]);
      }
    }
    if constexpr (kM * kN == 1) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const Sum sum = raw[0][i / 4][i % 4];
        raw[0][i / 4][i % 4] = other_sums[i / 4][i % 4];
        other_sums[i / 4][i % 4] = sum;
      }
    }
  }

  /// Warps that took other slices of the same task hand their sums to the first.
  PN_DEVICE void join_slices(int number, int slice) {
    constexpr int kPieces = kM * 2 * kN;
    auto* pieces =
        reinterpret_cast<Vec<float, 4>*>(shared_memory() + Stage::kPartialsAt) + number * kPieces * 32 + lane;
    if (slice > 0 && slice < Stage::kSlices) {
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        const float(&c)[4] = sums[i / (2 * kN)][i % (2 * kN)];
        pieces[((slice - 1) * kCount * kPieces + i) * 32] = {{c[0], c[1], c[2], c[3]}};
      }
    }
    sync_block();
    if (slice > 0) return;
#pragma unroll
    for (int i = 0; i < (Stage::kSlices - 1) * kPieces; ++i) {
      const Vec<float, 4> piece = pieces[(i / kPieces * kCount * kPieces + i % kPieces) * 32];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i % kPieces / (2 * kN)][i % (2 * kN)][j] += piece.at[j];
    }
  }

  PN_DEVICE void keep(const Spec& spec, const Pixel<Plane>& pixel, int channel,
                      const Vec<float, kWidth>& values) const {
    const auto words = pack_if<Plane>(spec, pixel.present, values);
    auto* place = reinterpret_cast<Words<Plane, kWidth>*>(element_in<Plane>(pixel.row, pixel.column, channel));
    if constexpr (Stage::kShared) {
#pragma unroll
      for (int block = 0; block < Spec::kShares; ++block) send_to_block(place, block, words, barrier_of<Stage>());
    } else {
      *place = words;
    }
  }

  PN_DEVICE void finish(const Spec& spec, Tile tile) const {
#pragma unroll
    for (int i = 0; i < 2 * kM; ++i) {
      const int number = first_pixel + i * 8 + lane / 4;
      const bool exists = kPixels % (kM * 16) == 0 || number < kPixels;
      const Pixel<Plane> pixel(spec, tile, exists ? number : 0);
      const bool owned = (Plane::kRows == Plane::kStepY || inside(pixel.row + Plane::kTop, Plane::kStepY)) &&
                         (Plane::kColumns == Plane::kStepX || inside(pixel.column + Plane::kLeft, Plane::kStepX)) &&
                         (Stage::kShared || blockIdx.y == 0);
#pragma unroll
      for (int vector = 0; vector < kN * 4 / kWidth; ++vector) {
        const int channel = channel_of(vector) + (Stage::kShared ? blockIdx.y * Stage::kAllBlocks * 16 : 0);
        Vec<float, kWidth> products;
#pragma unroll
        for (int at = 0; at < kWidth; ++at)
          products.at[at] = sums[i / 2][vector * kWidth / 2 + at / 2][i % 2 * 2 + at % 2];
        const auto values = spec.finish(Stage{}, tile.image, pixel.y, pixel.x, quot(channel, kWidth), pixel.row,
                                        pixel.column, channel_of(vector), products);
        if constexpr (Stage::kKept) {
          if (exists) keep(spec, pixel, channel, values);
        }
        if constexpr (Stage::kStored) {
          if (exists && pixel.present && owned)
            spec.store(Stage{}, tile.image, pixel.y, pixel.x, quot(channel, kWidth), values);
        }
      }
    }
  }
};

template <class Spec>
PN_DEVICE void sync_chain() {
  if constexpr (Spec::kClustered) {
    sync_cluster();
  } else {
    sync_block();
  }
}

template <class Stage, class Spec>
PN_DEVICE void run_stage(const Spec& spec, Tile tile, int parity) {
  using Work = Task<Spec, Stage>;
  const int warp = threadIdx.x / 32;
  constexpr int kPixelBytes = Spec::kShares * Stage::kAllBlocks * 16 * sizeof(typename Stage::Plane::Element);
  if constexpr (Stage::kKept && Stage::kShared) {
    if (threadIdx.x == 0) arrive_expecting(barrier_of<Stage>(), Work::kPixels * kPixelBytes);
  }
  if constexpr (Stage::kSlices == 1) {
#pragma unroll 1
    for (int number = warp; number < Work::kCount; number += Spec::kThreads / 32) {
      Work task(number);
      task.multiply(0);
      task.finish(spec, tile);
      if (Work::kCount <= Spec::kThreads / 32) break;
    }
  } else {
    const int number = rest(warp, Work::kCount);
    const int slice = quot(warp, Work::kCount);
    Work task(number);
    if (slice < Stage::kSlices) task.multiply(slice);
    task.join_slices(number, slice);
    if (slice == 0) task.finish(spec, tile);
  }
  // Once all results are in, no block reads the stage's inputs any more, so their memory is free.
  if constexpr (Stage::kKept && Stage::kShared) wait_for_phase(barrier_of<Stage>(), parity);
  if constexpr (Stage::kKept && !Stage::kShared) sync_chain<Spec>();
}

template <class... Stages>
PN_DEVICE void open_cluster(List<Stages...>) {
  if (threadIdx.x == 0) (init_barrier(barrier_of<Stages>(), 1), ...);
  share_barriers<true>();
}

template <class Spec, class... Copied, class... Computed, class... Stages>
PN_DEVICE void run_tile(const Spec& spec, Tile tile, int parity, List<Copied...>, List<Computed...>, List<Stages...>) {
  (copy_plane<Copied>(spec, tile), ...);
  commit_copies();
  (compute_plane<Computed>(spec, tile), ...);
  wait_for_copies<0>();
  sync_block();
  (run_stage<Stages>(spec, tile, parity), ...);
}

template <class Spec>
PN_DEVICE void chain(const Spec& spec) {
  if (!Spec::Tiles::kFixed && blockIdx.x >= spec.tiles()) return leave_idle(spec);
    // The weights that every block needs, then those of each share in turn.
#pragma unroll 2
  for (int at = threadIdx.x * 16; at < Spec::kCommonBytes + Spec::kShareBytes; at += Spec::kThreads * 16) {
    copy_async(shared_memory() + at,
               spec.weights + at + (at < Spec::kCommonBytes ? 0 : blockIdx.y * Spec::kShareBytes));
  }
  if constexpr (Spec::kClustered) open_cluster(typename Spec::Stages{});
  await_inputs(spec);
#pragma unroll 1
  for (int number = blockIdx.x, parity = 0;; parity ^= 1) {
    run_tile(spec, spec.tile(number), parity, typename Spec::Copied{}, typename Spec::Computed{},
             typename Spec::Stages{});
    if (Spec::Tiles::kMost <= Spec::kGrid || (number += Spec::kGrid) >= spec.tiles()) break;
    sync_chain<Spec>();
  }
}
