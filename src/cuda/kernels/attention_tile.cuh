// A block's part of attention on mma.sync. The grid is (query tiles, value slices, batch x heads). kRowWarps warps take
// 16 queries each, and kKeyWarps share out each chunk of keys so that even one small head occupies many warps.
//
// A lane's numbers [i][0] and [i][1] are two columns of its first row, and [i][2] and [i][3] the same of its second.
#pragma once

#include "kernels/product.cuh"
#include "kernels/running_softmax.cuh"

template <class Spec>
struct AttentionTile {
  using T = typename Spec::Element;
  static constexpr int kRows = 16 * Spec::kRowWarps;
  static constexpr int kChunk = Spec::kKeysPerWarp * Spec::kKeyWarps;
  static constexpr bool kOneChunk = Spec::KeyCount::kMost <= kChunk;
  static constexpr int kDepth = (Spec::kDepth + 15) / 16 * 16;
  static constexpr int kKeyTiles = Spec::kKeysPerWarp / 8, kValueTiles = Spec::kSlice / 8;
  // An odd number of 16-byte units in a row spreads eight rows over all banks.
  static constexpr int kKeyPitch = kDepth + 8, kValuePitch = Spec::kSlice + 8, kSumPitch = Spec::kSlice + 8;
  static constexpr int kStage = kChunk * (kKeyPitch + kValuePitch);
  using Scores = float[kKeyTiles][4];
  using Sums = float[kValueTiles][4];

  const Spec& spec;
  const int first_row;
  const int first_column = spec.block.y * Spec::kSlice, head = spec.block.z;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = rest(warp, Spec::kRowWarps) * 16, key_warp = quot(warp, Spec::kRowWarps);
  T* const queries = reinterpret_cast<T*>(shared_memory());
  T* const stages = queries + kRows * kKeyPitch;

  /// The last query stands in for those past it.
  PN_DEVICE int row_of(int half) const {
    return min(first_row + warp_row + lane / 4 + half * 8, spec.query_count() - 1);
  }
  PN_DEVICE int first_key(int chunk) const { return chunk * kChunk + key_warp * Spec::kKeysPerWarp; }
  /// Of the number [i / 4][i % 4].
  PN_DEVICE int key_of(int chunk, int i) const { return first_key(chunk) + i / 4 * 8 + lane % 4 * 2 + i % 2; }
  PN_DEVICE bool exists(int key) const { return Spec::KeyCount::kFactor % kChunk == 0 || key < spec.key_count(); }

  /// kCount rows of kWidth elements, with zeros beyond the `rows` and `columns` that exist.
  template <int kCount, int kWidth>
  static PN_DEVICE void copy_rows(T* to, const T* from, int stride, int rows, int columns) {
    constexpr int kUnits = kWidth / 8;
#pragma unroll
    for (int first = 0; first < kCount * kUnits; first += Spec::kThreads) {
      const int item = first + threadIdx.x, row = quot(item, kUnits), column = rest(item, kUnits) * 8;
      const int bytes = row < rows ? 2 * max(0, min(8, columns - column)) : 0;
      if (item < kCount * kUnits) {
        copy_async(to + row * (kWidth + 8) + column, from + (bytes > 0 ? row * stride + column : 0), bytes);
      }
    }
  }

  PN_DEVICE void copy_queries() const {
    copy_rows<kRows, kDepth>(queries, spec.queries(head) + first_row * spec.query_stride(), spec.query_stride(),
                             spec.query_count() - first_row, Spec::kDepth);
  }

  /// Steps take the two stages in turn. Keys and values are a group of copies each, even if it is empty, so the scores
  /// need not wait for the values.
  PN_DEVICE void copy_chunk(int step, int chunk, bool with_keys, bool with_values) const {
    T* const keys = stages + step % 2 * kStage;
    const int first = chunk * kChunk;
    if (with_keys) {
      copy_rows<kChunk, kDepth>(keys, spec.keys(head) + first * spec.key_stride(), spec.key_stride(),
                                spec.key_count() - first, Spec::kDepth);
    }
    commit_copies();
    if (with_values) {
      copy_rows<kChunk, Spec::kSlice>(keys + kChunk * kKeyPitch,
                                      spec.values(head) + first * spec.value_stride() + first_column,
                                      spec.value_stride(), spec.key_count() - first,
                                      Spec::kWidth % Spec::kSlice == 0 ? Spec::kSlice : Spec::kWidth - first_column);
    }
    commit_copies();
  }

  /// Afterwards the other stage is free.
  PN_DEVICE void await_keys() const {
    wait_for_copies<1>();
    sync_block();
  }

  PN_DEVICE void multiply_keys(int step, Scores& scores) const {
    const T* const keys = stages + step % 2 * kStage + key_warp * Spec::kKeysPerWarp * kKeyPitch;
#pragma unroll
    for (int i = 0; i < kKeyTiles * 4; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      u32 a[4], b[4];
      load_matrices(a, queries + (warp_row + lane % 16) * kKeyPitch + depth + lane / 16 * 8);
#pragma unroll
      for (int j = 0; j < kKeyTiles; j += 2) {
        load_matrices(b, keys + (j * 8 + lane / 16 * 8 + lane % 8) * kKeyPitch + depth + lane / 8 % 2 * 8);
        multiply_fragments<T>(scores[j], a, b[0], b[1]);
        multiply_fragments<T>(scores[j + 1], a, b[2], b[3]);
      }
    }
  }

  /// Raises a row's `top` to its largest score, and turns the scores into weights below that, which it adds to this
  /// lane's `total`. Gives the factor by which earlier weights shrink.
  static PN_DEVICE float weigh(Scores& scores, int half, float& top, float& total) {
    float largest = top;
#pragma unroll
    for (int i = 0; i < kKeyTiles * 2; ++i) largest = fmaxf(largest, scores[i / 2][half * 2 + i % 2]);
    largest = fmaxf(largest, from_lane_xor(largest, 1));
    largest = fmaxf(largest, from_lane_xor(largest, 2));
    const float shrink = kOneChunk ? 1 : softmax_weight(top, largest);
    total *= shrink;
    top = largest;
#pragma unroll
    for (int i = 0; i < kKeyTiles * 2; ++i) {
      float& score = scores[i / 2][half * 2 + i % 2];
      score = softmax_weight(score, largest);
      total += score;
    }
    return shrink;
  }

  /// Unless there is one chunk, the next step's copies must have been started.
  PN_DEVICE void multiply_values(int step, const Scores& weights, Sums& sums) const {
    wait_for_copies<(kOneChunk ? 0 : 2)>();
    sync_block();
    const T* const values =
        stages + step % 2 * kStage + kChunk * kKeyPitch + key_warp * Spec::kKeysPerWarp * kValuePitch;
#pragma unroll
    for (int j = 0; j < kKeyTiles; j += 2) {
      const u32 a[4] = {pack_pair<T>(weights[j][0], weights[j][1]), pack_pair<T>(weights[j][2], weights[j][3]),
                        pack_pair<T>(weights[j + 1][0], weights[j + 1][1]),
                        pack_pair<T>(weights[j + 1][2], weights[j + 1][3])};
#pragma unroll
      for (int e = 0; e < kValueTiles; e += 2) {
        u32 b[4];
        load_matrices_transposed(b, values + (j * 8 + lane % 16) * kValuePitch + e * 8 + lane / 16 * 8);
        multiply_fragments<T>(sums[e], a, b[0], b[1]);
        multiply_fragments<T>(sums[e + 1], a, b[2], b[3]);
      }
    }
  }

  /// Where one key warp's sums for a row lie once the operands are done with. Eight spare floats follow them.
  PN_DEVICE float* partial(int part, int row) const {
    return reinterpret_cast<float*>(shared_memory()) + (part * kRows + row) * kSumPitch;
  }
  PN_DEVICE float* own_partial(int half) const { return partial(key_warp, warp_row + half * 8 + lane / 4); }

  PN_DEVICE void store_partial(const Sums& sums, int half) const {
#pragma unroll
    for (int e = 0; e < kValueTiles; ++e)
      store(own_partial(half) + e * 8 + lane % 4 * 2, Vec<float, 2>{{sums[e][half * 2], sums[e][half * 2 + 1]}});
  }

  /// Stores joined(row, column), a vector of results, for the whole tile.
  template <class Joined>
  PN_DEVICE void finish(const Joined& joined) const {
    constexpr int kUnits = Spec::kSlice / Spec::kVector;
    sync_block();
    for (int item = threadIdx.x; item < kRows * kUnits; item += Spec::kThreads) {
      const int row = quot(item, kUnits), column = rest(item, kUnits) * Spec::kVector;
      const Vec<float, Spec::kVector> result = joined(row, column);
      if (first_row + row < spec.query_count())
        spec.finish(head, first_row + row, (first_column + column) / Spec::kVector, result);
    }
  }
};
