// softmax(scale q k' + mask) v without storing the scores, in the blocks of attention_tile.cuh. Each warp keeps a
// running maximum and sum; they are merged at the end.
#pragma once

#include "kernels/attention_tile.cuh"
#include "kernels/mask_reach.cuh"

template <class Spec>
PN_DEVICE void attention(const Spec& spec) {
  using Tile = AttentionTile<Spec>;
  // Late queries see the most keys.
  const int row_tile = Spec::kSkips ? quot(spec.query_count() - 1, Tile::kRows) - spec.block.x : spec.block.x;
  const Tile tile{spec, row_tile * Tile::kRows};
  int chunks = quot(spec.key_count() + Tile::kChunk - 1, Tile::kChunk);
  const auto copy_chunk = [&](int chunk) { tile.copy_chunk(chunk, chunk, chunk < chunks, chunk < chunks); };

  await_inputs(spec);
  tile.copy_queries();
  copy_chunk(0);
  int unmasked = Spec::kIsMasked ? 0 : spec.key_count();  // Keys at the start that need no look at the mask.
  if constexpr (Spec::kSkips) {
    int needed = 1;
    unmasked = spec.key_count();
#pragma unroll
    for (int row = 0; row < Tile::kRows; row += 64) {
      const MaskReach& reach = spec.reach(tile.head, quot(min(tile.first_row + row, spec.query_count() - 1), 64));
      unmasked = min(unmasked, reach.clear.first == 0 ? reach.clear.end : 0), needed = max(needed, reach.needed.end);
    }
    chunks = min(chunks, quot(needed + Tile::kChunk - 1, Tile::kChunk));
  }

  typename Tile::Sums sums = {};
  float top[2] = {lowest<float>(), lowest<float>()}, total[2] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    typename Tile::Scores scores, masks = {};
    if constexpr (Spec::kHasFragments) {
      const f16* const terms = spec.mask_fragments(tile.head, quot(tile.first_row + tile.warp_row, 16)) +
                               tile.first_key(chunk) * 16 + tile.lane * 8;
#pragma unroll
      for (int j = 0; j < Tile::kKeyTiles; j += 2) {
        const auto pair = load<8>(terms + j * 128);
        for (int i = 0; i < 8; ++i) masks[j + i / 4][i % 4] = pair.at[i];
      }
    } else if (tile.first_key(chunk) + Spec::kKeysPerWarp > unmasked) {
#pragma unroll
      for (int i = 0; i < Tile::kKeyTiles * 4; ++i) {
        const int row = tile.row_of(i / 2 % 2), key = tile.key_of(chunk, i);
        masks[i / 4][i % 4] = tile.exists(key) ? spec.mask(tile.head, row, key).at[0] : lowest<float>();
      }
    }
    tile.await_keys();
    if (!Tile::kOneChunk) copy_chunk(chunk + 1);
    tile.multiply_keys(chunk, scores);
#pragma unroll
    for (int i = 0; i < Tile::kKeyTiles * 4; ++i)
      scores[i / 4][i % 4] = fmaf(scores[i / 4][i % 4], spec.scale(), masks[i / 4][i % 4]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float shrink = Tile::weigh(scores, half, top[half], total[half]);
#pragma unroll
      for (int i = 0; i < Tile::kValueTiles * 2; ++i) sums[i / 2][half * 2 + i % 2] *= shrink;
    }
    tile.multiply_values(chunk, scores, sums);
  }

  // Each row's maximum and sum go behind its partial sums.
  const bool has_no_keys = Spec::KeyCount::kLeast == 0 && chunks == 0;
  if (has_no_keys) wait_for_copies<0>();
  sync_block();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    total[half] = quad_sum(total[half]);
    if (tile.lane % 4 == 0) store(tile.own_partial(half) + Spec::kSlice, Vec<float, 2>{{top[half], total[half]}});
    tile.store_partial(sums, half);
  }
  tile.finish([&](int row, int column) {
    float largest = lowest<float>(), whole = 0;
#pragma unroll
    for (int part = 0; part < Spec::kKeyWarps; ++part) largest = fmaxf(largest, tile.partial(part, row)[Spec::kSlice]);
    Vec<float, Spec::kVector> result{};
#pragma unroll
    for (int part = 0; part < Spec::kKeyWarps; ++part) {
      const float* const partial = tile.partial(part, row);
      const float weight = softmax_weight(partial[Spec::kSlice], largest);
      const auto share = load<Spec::kVector>(partial + column);
      whole = fmaf(weight, partial[Spec::kSlice + 1], whole);
#pragma unroll
      for (int i = 0; i < Spec::kVector; ++i) result.at[i] = fmaf(weight, share.at[i], result.at[i]);
    }
#pragma unroll
    for (int i = 0; i < Spec::kVector; ++i) result.at[i] *= has_no_keys ? 0 : fast_reciprocal(whole);
    return result;
  });
}
