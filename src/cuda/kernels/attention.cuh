// softmax(scale q k' + mask) v without storing the scores. The grid is (query tiles, value slices, batch x heads).
// kRowWarps warps take 16 queries each, and kKeyWarps share out each chunk of keys so that even one small head
// occupies many warps. Each keeps a running maximum and sum; they are merged at the end.
#pragma once

#include "kernels/mask_reach.cuh"
#include "kernels/product.cuh"
#include "kernels/running_softmax.cuh"

template <class Spec>
struct AttentionTile {
  using T = typename Spec::Element;
  static constexpr int kRows = 16 * Spec::kRowWarps;
  static constexpr int kChunk = Spec::kKeysPerWarp * Spec::kKeyWarps;
  static constexpr int kMostChunks = Spec::KeyCount::kMost / kChunk + (Spec::KeyCount::kMost % kChunk != 0);
  static constexpr int kDepth = (Spec::kDepth + 15) / 16 * 16;
  // An odd number of 16-byte units in a row spreads eight rows over all banks.
  static constexpr int kKeyPitch = kDepth + 8, kValuePitch = Spec::kSlice + 8, kSumPitch = Spec::kSlice + 8;
  static constexpr int kStage = kChunk * (kKeyPitch + kValuePitch);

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
};

template <class Spec>
PN_DEVICE void attention(const Spec& spec) {
  using Tile = AttentionTile<Spec>;
  using T = typename Spec::Element;
  constexpr int kKeyTiles = Spec::kKeysPerWarp / 8, kValueTiles = Spec::kSlice / 8;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = rest(warp, Spec::kRowWarps) * 16, key_warp = quot(warp, Spec::kRowWarps);
  // Late queries see the most keys.
  const int tile = Spec::kSkips ? quot(spec.query_count() - 1, Tile::kRows) - spec.block.x : spec.block.x;
  const int first_row = tile * Tile::kRows, first_column = spec.block.y * Spec::kSlice, head = spec.block.z;
  int chunks = quot(spec.key_count() + Tile::kChunk - 1, Tile::kChunk);
  T* const queries = reinterpret_cast<T*>(shared_memory());
  T* const stages = queries + Tile::kRows * Tile::kKeyPitch;

  // Keys and values are separate groups of copies, so the scores need not wait for the values.
  const auto copy_chunk = [&](int chunk) {
    T* const keys = stages + chunk % 2 * Tile::kStage;
    const int first = chunk * Tile::kChunk;
    if (chunk < chunks) {
      Tile::template copy_rows<Tile::kChunk, Tile::kDepth>(keys, spec.keys(head) + first * spec.key_stride(),
                                                           spec.key_stride(), spec.key_count() - first, Spec::kDepth);
    }
    commit_copies();
    if (chunk < chunks) {
      Tile::template copy_rows<Tile::kChunk, Spec::kSlice>(
          keys + Tile::kChunk * Tile::kKeyPitch, spec.values(head) + first * spec.value_stride() + first_column,
          spec.value_stride(), spec.key_count() - first,
          Spec::kWidth % Spec::kSlice == 0 ? Spec::kSlice : Spec::kWidth - first_column);
    }
    commit_copies();
  };

  await_inputs(spec);
  Tile::template copy_rows<Tile::kRows, Tile::kDepth>(queries, spec.queries(head) + first_row * spec.query_stride(),
                                                      spec.query_stride(), spec.query_count() - first_row,
                                                      Spec::kDepth);
  copy_chunk(0);
  int unmasked = Spec::kIsMasked ? 0 : spec.key_count();  // Keys at the start that need no look at the mask.
  if constexpr (Spec::kSkips) {
    int needed = 1;
    unmasked = spec.key_count();
#pragma unroll
    for (int row = 0; row < Tile::kRows; row += 64) {
      const MaskReach& reach = spec.reach(head, quot(min(first_row + row, spec.query_count() - 1), 64));
      unmasked = min(unmasked, reach.clear.first == 0 ? reach.clear.end : 0), needed = max(needed, reach.needed.end);
    }
    chunks = min(chunks, quot(needed + Tile::kChunk - 1, Tile::kChunk));
  }

  float sums[kValueTiles][4] = {};
  float top[2] = {lowest<float>(), lowest<float>()}, total[2] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const int first_key = chunk * Tile::kChunk + key_warp * Spec::kKeysPerWarp;
    float masks[kKeyTiles][4] = {};
    if constexpr (Spec::kHasFragments) {
      const f16* const terms = spec.mask_fragments(head, quot(first_row + warp_row, 16)) + first_key * 16 + lane * 8;
#pragma unroll
      for (int j = 0; j < kKeyTiles; j += 2) {
        const auto pair = load<8>(terms + j * 128);
        for (int i = 0; i < 8; ++i) masks[j + i / 4][i % 4] = pair.at[i];
      }
    } else if (first_key + Spec::kKeysPerWarp > unmasked) {
#pragma unroll
      for (int i = 0; i < kKeyTiles * 4; ++i) {
        const int row = min(first_row + warp_row + lane / 4 + i / 2 % 2 * 8, spec.query_count() - 1);
        const int key = first_key + i / 4 * 8 + lane % 4 * 2 + i % 2;
        masks[i / 4][i % 4] = Spec::KeyCount::kFactor % Tile::kChunk == 0 || key < spec.key_count()
                                  ? spec.mask(head, row, key).at[0]
                                  : lowest<float>();
      }
    }
    wait_for_copies<1>();
    sync_block();
    if (Tile::kMostChunks > 1) copy_chunk(chunk + 1);

    const T* const stage = stages + chunk % 2 * Tile::kStage;
    const T* const keys = stage + key_warp * Spec::kKeysPerWarp * Tile::kKeyPitch;
    float scores[kKeyTiles][4] = {};
#pragma unroll
    for (int depth = 0; depth < Tile::kDepth; depth += 16) {
      u32 a[4], b[4];
      load_matrices(a, queries + (warp_row + lane % 16) * Tile::kKeyPitch + depth + lane / 16 * 8);
#pragma unroll
      for (int j = 0; j < kKeyTiles; j += 2) {
        load_matrices(b, keys + (j * 8 + lane / 16 * 8 + lane % 8) * Tile::kKeyPitch + depth + lane / 8 % 2 * 8);
        multiply_fragments<T>(scores[j], a, b[0], b[1]);
        multiply_fragments<T>(scores[j + 1], a, b[2], b[3]);
      }
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = top[half];
#pragma unroll
      for (int i = 0; i < kKeyTiles * 2; ++i) {
        float& score = scores[i / 2][half * 2 + i % 2];
        score = fmaf(score, spec.scale(), masks[i / 2][half * 2 + i % 2]);
        largest = fmaxf(largest, score);
      }
      largest = fmaxf(largest, from_lane_xor(largest, 1));
      largest = fmaxf(largest, from_lane_xor(largest, 2));
      if (Tile::kMostChunks > 1) {
        const float shrink = softmax_weight(top[half], largest);
        total[half] *= shrink;
#pragma unroll
        for (int i = 0; i < kValueTiles * 2; ++i) sums[i / 2][half * 2 + i % 2] *= shrink;
      }
      top[half] = largest;
#pragma unroll
      for (int i = 0; i < kKeyTiles * 2; ++i) {
        float& score = scores[i / 2][half * 2 + i % 2];
        score = softmax_weight(score, largest);
        total[half] += score;
      }
    }

    wait_for_copies<(Tile::kMostChunks > 1 ? 2 : 0)>();
    sync_block();
    const T* const values = stage + Tile::kChunk * Tile::kKeyPitch + key_warp * Spec::kKeysPerWarp * Tile::kValuePitch;
#pragma unroll
    for (int j = 0; j < kKeyTiles; j += 2) {
      const u32 a[4] = {pack_pair<T>(scores[j][0], scores[j][1]), pack_pair<T>(scores[j][2], scores[j][3]),
                        pack_pair<T>(scores[j + 1][0], scores[j + 1][1]),
                        pack_pair<T>(scores[j + 1][2], scores[j + 1][3])};
#pragma unroll
      for (int e = 0; e < kValueTiles; e += 2) {
        u32 b[4];
        load_matrices_transposed(b, values + (j * 8 + lane % 16) * Tile::kValuePitch + e * 8 + lane / 16 * 8);
        multiply_fragments<T>(sums[e], a, b[0], b[1]);
        multiply_fragments<T>(sums[e + 1], a, b[2], b[3]);
      }
    }
  }

  // Each warp's rows go to shared memory, with their maximum and sum in the padding.
  float* const partial = reinterpret_cast<float*>(shared_memory());
  const bool has_no_keys = Spec::KeyCount::kLeast == 0 && chunks == 0;
  if (has_no_keys) wait_for_copies<0>();
  sync_block();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* const row = partial + (key_warp * Tile::kRows + warp_row + half * 8 + lane / 4) * Tile::kSumPitch;
    total[half] += from_lane_xor(total[half], 1);
    total[half] += from_lane_xor(total[half], 2);
    if (lane % 4 == 0) store(row + Spec::kSlice, Vec<float, 2>{{top[half], total[half]}});
#pragma unroll
    for (int e = 0; e < kValueTiles; ++e) {
      store(row + e * 8 + lane % 4 * 2, Vec<float, 2>{{sums[e][half * 2], sums[e][half * 2 + 1]}});
    }
  }
  sync_block();

  constexpr int kUnits = Spec::kSlice / Spec::kVector;
  for (int item = threadIdx.x; item < Tile::kRows * kUnits; item += Spec::kThreads) {
    const int row = quot(item, kUnits), column = rest(item, kUnits) * Spec::kVector;
    const auto row_of = [&](int part) { return partial + (part * Tile::kRows + row) * Tile::kSumPitch; };
    float largest = lowest<float>(), whole = 0;
#pragma unroll
    for (int part = 0; part < Spec::kKeyWarps; ++part) largest = fmaxf(largest, row_of(part)[Spec::kSlice]);
    Vec<float, Spec::kVector> result{};
#pragma unroll
    for (int part = 0; part < Spec::kKeyWarps; ++part) {
      const float weight = softmax_weight(row_of(part)[Spec::kSlice], largest);
      const auto share = load<Spec::kVector>(row_of(part) + column);
      whole = fmaf(weight, row_of(part)[Spec::kSlice + 1], whole);
#pragma unroll
      for (int i = 0; i < Spec::kVector; ++i) result.at[i] = fmaf(weight, share.at[i], result.at[i]);
    }
#pragma unroll
    for (int i = 0; i < Spec::kVector; ++i) result.at[i] *= has_no_keys ? 0 : fast_reciprocal(whole);
    if (first_row + row < spec.query_count())
      spec.finish(head, first_row + row, (first_column + column) / Spec::kVector, result);
  }
}
