// Products that read their weights in 4, 8 or 16 bits. With one row, the time is that of reading them.
#pragma once

#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

constexpr int64_t kStoredPanel = 2 * kLanes;

/// A code is masked where it lies in its word, which saves a shift: the row's number has been scaled down to match.
/// Only the last one would reach the sign.
template <int Bits>
PN_INLINE Floats code_in_place(Words word, int code) {
  return to_floats(Ints(code == 32 / Bits - 1 ? word >> (32 - Bits) : word & (((1U << Bits) - 1) << code * Bits)));
}

template <int Bits>
constexpr float place_factor(int code) {
  return code == 32 / Bits - 1 ? 1 : 1 / static_cast<float>(1U << code * Bits);
}

template <int Bits>
void stage_codes_row(const StoredWeights& weights, float* row) {
  float* total = row + weights.depth;
  for (int64_t first = 0; first < weights.depth; first += weights.block) {
    Floats sum{};
    for (int64_t i = first; i < smaller(first + weights.block, weights.depth); i += kLanes) sum += load(row + i);
    *total++ = fold_lanes<Fold::Sum>(sum);
  }
  float factors[16];
  PN_UNROLL for (int i = 0; i < 16; ++i) factors[i] = place_factor<Bits>(i % (32 / Bits));
  for (int64_t i = 0; i < weights.depth; i += kLanes) store(row + i, load(row + i) * load(factors + i % 16));
}

void stage_stored_row(const StoredWeights& weights, float* row) {
  if (weights.bits == 4) stage_codes_row<4>(weights, row);
  if (weights.bits == 8) stage_codes_row<8>(weights, row);
}

template <int Bits>
void multiply_codes(const StoredWeights& weights, const std::byte* at, const float* row, float* out) {
  constexpr int kCodes = 32 / Bits;
  constexpr int64_t kRowBytes = 2 * sizeof(Floats);
  const float* total = row + weights.depth;
  Floats results[2] = {};
  for (int64_t first = 0; first < weights.depth; first += weights.block, ++total) {
    const std::byte* const scales = at;
    at += weights.has_zeros ? 2 * kRowBytes : kRowBytes;
    Floats sums[2][3] = {};
    PN_UNROLL for (int v = 0; v < 2; ++v) {
      const Floats zero = weights.has_zeros ? load(scales + kRowBytes + v * sizeof(Floats)) : splat(1 << (Bits - 1));
      sums[v][2] = zero * -*total;
    }
    for (int64_t i = first, end = smaller(first + weights.block, weights.depth); i < end; i += 16) {
      PN_UNROLL for (int word = 0; word < 16 / kCodes; ++word, at += kRowBytes) {
        PN_UNROLL for (int64_t line = 0; line < kRowBytes; line += 64) __builtin_prefetch(at + 2048 + line);
        const Words words[2] = {load<Words>(at), load<Words>(at + sizeof(Words))};
        PN_UNROLL for (int code = 0; code < kCodes; ++code) {
          const int step = word * kCodes + code;
          const Floats factor = splat(row[i + step]);
          PN_UNROLL for (int v = 0; v < 2; ++v) sums[v][step % 3] += factor * code_in_place<Bits>(words[v], code);
          PN_IN_ORDER(sums[0][step % 3], sums[1][step % 3]);
        }
      }
    }
    PN_UNROLL for (int v = 0; v < 2; ++v) {
      results[v] += (sums[v][0] + sums[v][1] + sums[v][2]) * load(scales + v * sizeof(Floats));
    }
  }
  PN_UNROLL for (int v = 0; v < 2; ++v) store(out + v * kLanes, results[v]);
}

PN_INLINE Floats from_shorts(Shorts bits, bool is_bfloat) {
  return is_bfloat ? Floats(widened(bits) << 16) : from_halves(bits);
}

/// Adds a few rows of weights at a time to sums that stay in the first-level cache.
template <int Rows, bool IsBfloat>
PN_INLINE void add_half_rows(const StoredWeights& weights, int64_t first, const float* row, float* sums) {
  const std::byte* const top = weights.data + first * weights.stride;
  for_vectors(weights.columns, [&](int64_t column, int64_t count) PN_LAMBDA {
    Floats sum{};
    PN_UNROLL for (int r = 0; r < Rows; ++r) {
      const std::byte* const from = top + r * weights.stride + 2 * column;
      if (column % 32 == 0) __builtin_prefetch(from + Rows * weights.stride);
      sum += splat(row[first + r]) * from_shorts(load<Shorts>(from, count), IsBfloat);
    }
    store(sums + column, load(sums + column) + sum);
  });
}

template <bool IsBfloat>
void multiply_halves(const StoredWeights& weights, const float* row, float* sums) {
  int64_t first = 0;
  for (; first + 8 <= weights.depth; first += 8) add_half_rows<8, IsBfloat>(weights, first, row, sums);
  for (; first < weights.depth; ++first) add_half_rows<1, IsBfloat>(weights, first, row, sums);
}

void multiply_stored(const StoredWeights& weights, const float* row, float* sums) {
  if (weights.bits == 16) {
    for (int64_t column = 0; column < weights.columns; column += kLanes) store(sums + column, Floats{});
    return (weights.is_bfloat ? multiply_halves<true> : multiply_halves<false>)(weights, row, sums);
  }
  const std::byte* panel = weights.data;
  for (int64_t column = 0; column < weights.columns; column += kStoredPanel, panel += weights.stride) {
    (weights.bits == 4 ? multiply_codes<4> : multiply_codes<8>)(weights, panel, row, sums + column);
  }
}

template <int Bits>
void widen_codes(const StoredWeights& weights, int64_t vectors, float* panel) {
  constexpr int kCodes = 32 / Bits;
  for (int64_t v = 0; v < vectors; ++v) {
    const auto* at = reinterpret_cast<const Floats*>(weights.data) + v;
    for (int64_t first = 0; first < weights.depth; first += weights.block) {
      const Floats scale = load(at);
      const Floats zero = weights.has_zeros ? load(at += 2) : splat(1 << (Bits - 1));
      at += 2;
      for (int64_t i = first; i < smaller(first + weights.block, weights.depth); i += kCodes, at += 2) {
        const auto word = load<Words>(at);
        PN_UNROLL for (int code = 0; code < kCodes; ++code) {
          const Floats steps = code_in_place<Bits>(word, code) * place_factor<Bits>(code) - zero;
          store(panel + ((i + code) * vectors + v) * kLanes, steps * scale);
        }
      }
    }
  }
}

void widen_stored(const StoredWeights& weights, float* panel) {
  const int64_t vectors = weights.columns > kLanes ? 2 : 1;
  if (weights.bits == 4) return widen_codes<4>(weights, vectors, panel);
  if (weights.bits == 8) return widen_codes<8>(weights, vectors, panel);
  for (int64_t i = 0; i < weights.depth; ++i) {
    const std::byte* const from = weights.data + i * weights.stride;
    __builtin_prefetch(from + 16 * weights.stride);
    for (int64_t v = 0; v < vectors; ++v, panel += kLanes) {
      store(panel,
            from_shorts(load<Shorts>(from + v * sizeof(Shorts), weights.columns - v * kLanes), weights.is_bfloat));
    }
  }
}

}  // namespace
}  // namespace pn::cpu
