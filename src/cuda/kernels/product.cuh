// What the tensor-core kernels for convolutions and matrix products share: the way from their sums to memory.
//
// A lane's sums are pairs of columns, eight apart. The weights' columns are packed in such an order that these are
// kVector consecutive channels, so results leave the registers as whole vectors.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/moments.cuh"

/// The tensor cores' product for elements of type T, added to four sums.
template <class T, class Sum>
PN_DEVICE void multiply_fragments(Sum* sums, const u32 (&a)[4], u32 b0, u32 b1) {
  Sum c[4] = {sums[0], sums[1], sums[2], sums[3]};
  if constexpr (kSame<T, f16>) mma_f16(c, a, b0, b1);
  if constexpr (kSame<T, bf16>) mma_bf16(c, a, b0, b1);
  if constexpr (kSame<T, f32>) mma_tf32(c, a, b0, b1);
  if constexpr (kSame<T, e4m3>) mma_e4m3(c, a, b0, b1);
  if constexpr (kSame<T, i8>) mma_i8(c, a, b0, b1);
  if constexpr (kSame<T, u8>) mma_u8(c, a, b0, b1);
  for (int i = 0; i < 4; ++i) sums[i] = c[i];
}

/// The stored numbers in `words`, as floats. Bytes avoid the slow conversion unit by landing in a float's mantissa.
template <class T, int kWords>
PN_DEVICE auto unpack(const Vec<u32, kWords>& words) {
  constexpr int kPerWord = 4 / sizeof(T);
  Vec<float, kWords * kPerWord> values;
#pragma unroll
  for (int i = 0; i < kWords * kPerWord; ++i) {
    const u32 word = words.at[i / kPerWord];
    if constexpr (kSame<T, i8> || kSame<T, u8>) {
      constexpr u32 kShift = kSame<T, i8> ? 128 : 0;
      values.at[i] =
          __uint_as_float(__byte_perm(word ^ kShift * 0x01010101U, 0x4b000000U, 0x7440 + i % 4)) - (0x1p23F + kShift);
    } else if constexpr (kSame<T, f32>) {
      values.at[i] = __uint_as_float(word);
    } else if constexpr (kSame<T, e4m3>) {
      values.at[i] = widen(T{static_cast<u8>(word >> i % 4 * 8)});
    } else {
      values.at[i] = widen(T{static_cast<u16>(word >> i % 2 * 16)});
    }
  }
  return values;
}

/// Copies the block's share of the per-channel constants (bias, scales) to shared memory.
template <class Spec, int kThreads>
PN_DEVICE void copy_channel_table(const Spec& spec, float* table, int column_tile) {
  constexpr int kFloats = Spec::kTableRows * Spec::kColumns;
#pragma unroll
  for (int first = 0; first < kFloats; first += kThreads * 4) {
    const int i = first + threadIdx.x * 4;
    if (i < kFloats) store(table + i, load<4>(spec.channel_table + column_tile * kFloats + i));
  }
}

/// One warp's sums: kSlabs slabs of 16 rows by kColumns, for each of Spec::kMatrices. The epilogue takes them in
/// pieces: Spec::kSpan neighbouring vectors of one row, from each matrix. Pieces are numbered down the rows first.
template <class Spec, int kSlabs, int kColumns>
struct WarpSums {
  static constexpr int kRows = 2 * kSlabs;  // Of one lane.
  static constexpr int kInMatrix = Spec::kSpan * Spec::kVector;
  static constexpr int kPieces = kRows * kColumns / (4 * kInMatrix);
  static constexpr int kAhead = Spec::kFetchAhead < kPieces ? Spec::kFetchAhead : kPieces;
  /// Waiting for the rows' loads would hold up the products, but until then they take registers.
  static constexpr bool kSettlesLate =
      kSlabs * Spec::kMatrices * kColumns / 2 + kRows * sizeof(typename Spec::RowLoads) / 4 <= 96;
  using Values = Vec<float, Spec::kMatrices * kInMatrix>;

  typename Spec::Sum sums[kSlabs][Spec::kMatrices * kColumns / 2];
  int rows[kRows];  // Of the result; negative where there is none.
  typename Spec::RowLoads row_loads[kRows];
  typename Spec::RowTerms terms[kRows];
  typename Spec::Operands operands[kPieces];

  static PN_DEVICE int column_of(int piece) {
    return (piece / kRows * 4 * Spec::kSpan + threadIdx.x % 4) * Spec::kVector;
  }

  PN_DEVICE Values values_of(int piece) const {
    Values values;
#pragma unroll
    for (int i = 0; i < Spec::kMatrices * kInMatrix; ++i) {
      const int first = i / kInMatrix * kColumns / 2 + piece / kRows * 2 * kInMatrix + piece % 2 * 2;
      values.at[i] = sums[piece % kRows / 2][first + i % kInMatrix / 2 * 4 + i % 2];
    }
    return values;
  }

  PN_DEVICE void fetch(const Spec& spec, int piece, int first_channel) {
    operands[piece] = spec.fetch(max(rows[piece % kRows], 0), quot(first_channel + column_of(piece), Spec::kVector));
  }

  /// Starts the first loads of the epilogue (a residual, say), so that they arrive during the products.
  PN_DEVICE void fetch_ahead(const Spec& spec, int first_channel) {
#pragma unroll
    for (int piece = 0; piece < kAhead; ++piece) fetch(spec, piece, first_channel);
#pragma unroll
    for (int i = 0; i < kRows; ++i) row_loads[i] = spec.load_row(max(rows[i], 0));
    if constexpr (!kSettlesLate) settle(spec);
  }

  PN_DEVICE void settle(const Spec& spec) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) terms[i] = spec.settle(row_loads[i]);
  }

  PN_DEVICE void finish(const Spec& spec, int first_channel, const float* table) {
    Moments moments[kRows];
    if constexpr (kSettlesLate) settle(spec);
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int row = rows[piece % kRows], column = column_of(piece);
      spec.finish(row >= 0, max(row, 0), quot(first_channel + column, Spec::kVector), values_of(piece), table + column,
                  operands[piece], terms[piece % kRows], moments[piece % kRows]);
      if (piece + kAhead < kPieces) fetch(spec, piece + kAhead, first_channel);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) store_moments(spec, rows[i], quot(first_channel, kColumns), moments[i]);
  }
};
