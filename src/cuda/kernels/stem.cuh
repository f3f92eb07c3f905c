// A network's first convolution, over at most four channels in any layout, and any max pooling after it.
//
// A block keeps a patch of the input in shared memory with kPixel elements for each pixel. One row of a filter then
// meets consecutive elements, so the matrices load straight from the patch. Each warp holds the weights of
// kWarpColumns channels in registers, for all the tiles that its block works through.
#pragma once

#include "kernels/product.cuh"

template <class Spec>
struct Stem {
  using T = typename Spec::Multiplied;
  static constexpr int kColumnWarps = Spec::kColumns / Spec::kWarpColumns;
  static constexpr int kSteps = Spec::kFilterHeight * Spec::kStepsPerRow;
  static constexpr int kTilePixels = Spec::kTileHeight * Spec::kTileWidth;
  static constexpr int kPatchPixels = Spec::kPatchHeight * Spec::kPatchWidth;
  static constexpr int kKeptPitch = Spec::kColumns + 8;

  struct Tile {
    int image, down, across;
    /// Its first pixel of the convolution, which may lie in the pooling's padding.
    PN_DEVICE int y() const { return down * Spec::kTileStepY - Spec::kPoolPadY; }
    PN_DEVICE int x() const { return across * Spec::kTileStepX - Spec::kPoolPadX; }
  };

  const Spec& spec;
  float* const table = reinterpret_cast<float*>(shared_memory());
  u16* const patch = reinterpret_cast<u16*>(table + Spec::kTableRows * Spec::kColumns);
  u16* const kept = patch + kPatchPixels * Spec::kPixel;  // The convolution's results, if they are to be pooled.
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int first_channel = rest(warp, kColumnWarps) * Spec::kWarpColumns;
  Vec<u32, 4> weights[kSteps][Spec::kWarpColumns / 16];

  static PN_DEVICE u32 pack(float low, float high) {
    return kSame<T, f16> ? pack_halves(low, high) : pack_bfloats(low, high);
  }

  PN_DEVICE void load_weights() {
    constexpr int kPairs = Spec::kWarpColumns / 16;
    const auto* mine =
        reinterpret_cast<const Vec<u32, 4>*>(spec.weights) + rest(warp, kColumnWarps) * kSteps * kPairs * 32 + lane;
#pragma unroll
    for (int i = 0; i < kSteps * kPairs; ++i) weights[i / kPairs][i % kPairs] = mine[i * 32];
  }

  /// Several pixels load before the first is stored, so that their latencies overlap.
  PN_DEVICE void load_patch(Tile tile) const {
    constexpr int kBatch = Spec::kLoadBatch;
#pragma unroll 1
    for (int first = threadIdx.x; first < kPatchPixels; first += kBatch * Spec::kThreads) {
      Vec<float, 4> pixels[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int place = min(first + i * Spec::kThreads, kPatchPixels - 1);
        pixels[i] = spec.pixel(tile.image, tile.y() * Spec::kStrideY - Spec::kPadY + quot(place, Spec::kPatchWidth),
                               tile.x() * Spec::kStrideX - Spec::kPadX + rest(place, Spec::kPatchWidth));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Vec<u32, Spec::kPixel / 2> words{
            {pack(pixels[i].at[0], pixels[i].at[1]), pack(pixels[i].at[2], pixels[i].at[3])}};
        const int place = first + i * Spec::kThreads;
        if (place < kPatchPixels) reinterpret_cast<Vec<u32, Spec::kPixel / 2>*>(patch)[place] = words;
      }
    }
  }

  /// The 16 pixels of the tile from `first` on.
  PN_DEVICE void convolve(Tile tile, int first) const {
    const int mine = min(first + lane % 16, kTilePixels - 1);
    const u16* const corner = patch + lane / 16 * 8 +
                              (quot(mine, Spec::kTileWidth) * Spec::kStrideY * Spec::kPatchWidth +
                               rest(mine, Spec::kTileWidth) * Spec::kStrideX) *
                                  Spec::kPixel;
    float sums[Spec::kWarpColumns / 8][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      u32 a[4];
      load_matrices(
          a, corner + step / Spec::kStepsPerRow * Spec::kPatchWidth * Spec::kPixel + step % Spec::kStepsPerRow * 16);
#pragma unroll
      for (int j = 0; j < Spec::kWarpColumns / 8; ++j) {
        const Vec<u32, 4>& b = weights[step][j / 2];
        multiply_fragments<T>(sums[j], a, b.at[j % 2 * 2], b.at[j % 2 * 2 + 1]);
      }
    }
    const int channel = first_channel + lane % 4 * Spec::kVector;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = first + half * 8 + lane / 4;
      const int y = tile.y() + quot(place, Spec::kTileWidth), x = tile.x() + rest(place, Spec::kTileWidth);
      const bool exists = place < kTilePixels && inside(y, spec.height()) && inside(x, spec.width());
      const int row = exists ? (tile.image * spec.height() + y) * spec.width() + x : 0;
      Vec<float, Spec::kVector> values;
#pragma unroll
      for (int i = 0; i < Spec::kVector; ++i) values.at[i] = sums[i / 2][half * 2 + i % 2];
      const int vector = quot(channel, Spec::kVector);
      Moments unused;
      if constexpr (Spec::kPools) {
        values = spec.finish(exists, row, vector, values, table + channel, spec.fetch(row, vector), {}, unused);
        Vec<u32, Spec::kVector / 2> words;
#pragma unroll
        for (int i = 0; i < Spec::kVector / 2; ++i) {
          words.at[i] = exists ? pack_halves(values.at[2 * i], values.at[2 * i + 1]) : 0xfc00fc00U;  // Minus infinity.
        }
        if (place < kTilePixels) *reinterpret_cast<decltype(words)*>(kept + place * kKeptPitch + channel) = words;
      } else {
        spec.finish(exists, row, vector, values, table + channel, spec.fetch(row, vector), {}, unused);
      }
    }
  }

  PN_DEVICE void pool(Tile tile) const {
    constexpr int kUnits = Spec::kColumns / 8;
    constexpr int kDown = Spec::kTileStepY / Spec::kPoolStrideY, kAcross = Spec::kTileStepX / Spec::kPoolStrideX;
#pragma unroll 1
    for (int item = threadIdx.x; item < kDown * kAcross * kUnits; item += Spec::kThreads) {
      const int unit = rest(item, kUnits), x = rest(quot(item, kUnits), kAcross), y = quot(item, kUnits * kAcross);
      const u16* const corner =
          kept + (y * Spec::kPoolStrideY * Spec::kTileWidth + x * Spec::kPoolStrideX) * kKeptPitch + unit * 8;
      Vec<u32, 4> largest = *reinterpret_cast<const Vec<u32, 4>*>(corner);
#pragma unroll
      for (int tap = 1; tap < Spec::kPoolHeight * Spec::kPoolWidth; ++tap) {
        const auto next = *reinterpret_cast<const Vec<u32, 4>*>(
            corner + (tap / Spec::kPoolWidth * Spec::kTileWidth + tap % Spec::kPoolWidth) * kKeptPitch);
        for (int i = 0; i < 4; ++i) largest.at[i] = max_halves(largest.at[i], next.at[i]);
      }
      spec.finish_pooled(tile.image, tile.down * kDown + y, tile.across * kAcross + x, unit, unpack<f16>(largest));
    }
  }
};

template <class Spec>
PN_DEVICE void stem(const Spec& spec) {
  using Work = Stem<Spec>;
  Work block{spec};
  block.load_weights();
  copy_channel_table<Spec, Spec::kThreads>(spec, block.table, 0);
  await_inputs(spec);
#pragma unroll 1
  for (int number = blockIdx.x; number < spec.tiles(); number += gridDim.x) {
    const int strip = quot(number, spec.by_tiles_across());
    const typename Work::Tile tile{quot(strip, spec.by_tiles_down()), rest(strip, spec.by_tiles_down()),
                                   rest(number, spec.by_tiles_across())};
    block.load_patch(tile);
    sync_block();
#pragma unroll 1
    for (int first = quot(block.warp, Work::kColumnWarps) * 16; first < Work::kTilePixels;
         first += Spec::kThreads / 2 / Work::kColumnWarps) {
      block.convolve(tile, first);
    }
    sync_block();
    if constexpr (Spec::kPools) block.pool(tile);
  }
}
