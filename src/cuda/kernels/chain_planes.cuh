// A plane is the part of one tensor that a block of kernels/chain.cuh holds in shared memory: kRows x kColumns pixels
// with their channels side by side. For tile (y, x) it starts at pixel (y * kStepY + kTop, x * kStepX + kLeft) of an
// image of Spec::sides(), and is zero outside the image. Where its elements have 8 bits, that is its zero point.
#pragma once

#include "kernels/scalar.cuh"

template <class... Items>
struct List {};

struct Tile {
  int image, y, x;
};

struct Sides {
  int height, width;
};

/// 16 spare bytes after each pixel, or each pair for a reader of stride 2, spread a matrix's rows over the banks.
template <class Plane>
PN_DEVICE int offset_in(int row, int column) {
  return row * Plane::kRowPitch + column * Plane::kPixelBytes + (Plane::kPaired ? quot(column, 2) : column) * 16;
}

template <class Plane, class Element = typename Plane::Element>
PN_DEVICE Element* element_in(int row, int column, int channel) {
  return reinterpret_cast<Element*>(shared_memory() + Plane::kAt + offset_in<Plane>(row, column)) + channel;
}

template <class Plane>
struct Pixel {
  int row, column;   // In the plane.
  int y = 0, x = 0;  // In the image, and moved inside it.
  bool present = false;

  PN_DEVICE explicit Pixel(int number)
      : row(Plane::kRows == 1 ? 0 : quot(number, Plane::kColumns)), column(number - row * Plane::kColumns) {}

  template <class Spec>
  PN_DEVICE Pixel(const Spec& spec, Tile tile, int number) : Pixel(number) {
    const Sides sides = spec.sides(Plane{});
    y = tile.y * Plane::kStepY + Plane::kTop + row;
    x = tile.x * Plane::kStepX + Plane::kLeft + column;
    present = (!Plane::kOverhangsY || inside(y, sides.height)) && (!Plane::kOverhangsX || inside(x, sides.width));
    if (!present) y = x = 0;
  }
};

template <class Plane, int kCount>
using Words = Vec<u32, kCount * sizeof(typename Plane::Element) / 4>;

template <class Plane, class Spec, int kCount>
PN_DEVICE Words<Plane, kCount> pack_if(const Spec& spec, bool present, const Vec<float, kCount>& values) {
  const Rounding rounding = spec.rounding(Plane{});
  auto words = stored_words<typename Plane::Element>(values, rounding);
#pragma unroll
  for (u32& word : words.at) word = present ? word : stored_zeros(rounding.zero_point);
  return words;
}

/// Starts the copies for a plane whose channels lie side by side in memory.
template <class Plane, class Spec>
PN_DEVICE void copy_plane(const Spec& spec, Tile tile) {
  constexpr int kChunks = Plane::kPixelBytes / 16, kBytes = Plane::kChannels * sizeof(typename Plane::Element);
  constexpr int kItems = Plane::kRows * Plane::kColumns * kChunks;
  constexpr int kTurns = (kItems + Spec::kThreads - 1) / Spec::kThreads;
  const u32 zeros = stored_zeros(spec.rounding(Plane{}).zero_point);
#pragma unroll(kTurns <= 4 ? kTurns : 2)
  for (int turn = 0; turn < kTurns; ++turn) {
    const int item = turn * Spec::kThreads + threadIdx.x;
    if (kItems % Spec::kThreads != 0 && item >= kItems) break;
    const int chunk = rest(Spec::kThreads % kChunks == 0 ? threadIdx.x : item, kChunks);
    const Pixel<Plane> pixel(spec, tile, quot(item, kChunks));
    const int bytes = kBytes == kChunks * 16 ? 16 : clamp_index(kBytes - chunk * 16, 17);
    u8* const to = element_in<Plane, u8>(pixel.row, pixel.column, chunk * 16);
    if (zeros != 0 && !pixel.present) {
      *reinterpret_cast<Vec<u32, 4>*>(to) = {{zeros, zeros, zeros, zeros}};
    } else {
      copy_async(to, spec.source(Plane{}, tile.image, pixel.y, pixel.x, bytes > 0 ? chunk : 0),
                 pixel.present ? bytes : 0);
    }
  }
}

/// Fills a plane from generated code, several items at a time so that their loads overlap.
template <class Plane, class Spec>
PN_DEVICE void compute_plane(const Spec& spec, Tile tile) {
  constexpr int kPixels = Plane::kRows * Plane::kColumns;
  constexpr int kChunks = Plane::kPixelBytes / sizeof(Words<Plane, Plane::kItemChannels>);
  constexpr int kItems = kPixels * kChunks;
  constexpr int kTurns = (kItems + Spec::kThreads - 1) / Spec::kThreads;
  constexpr int kMost = Plane::kItemChannels <= 16 ? 4 : 2;
  constexpr int kBatches = (kTurns + kMost - 1) / kMost;
  constexpr int kBatch = (kTurns + kBatches - 1) / kBatches;
  using Item = Words<Plane, Plane::kItemChannels>;
#pragma unroll 1
  for (int first = threadIdx.x; first < kItems; first += kBatch * Spec::kThreads) {
    Item words[kBatch];
    void* places[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int item = first + i * Spec::kThreads < kItems ? first + i * Spec::kThreads : first;
      const int chunk = Plane::kPixelsFirst ? quot(item, kPixels) : rest(item, kChunks);
      const Pixel<Plane> pixel(spec, tile, Plane::kPixelsFirst ? rest(item, kPixels) : quot(item, kChunks));
      words[i] = pack_if<Plane>(spec, pixel.present, spec.compute(Plane{}, tile.image, pixel.y, pixel.x, chunk));
      places[i] = element_in<Plane>(pixel.row, pixel.column, chunk * Plane::kItemChannels);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) *static_cast<Item*>(places[i]) = words[i];
  }
}
