// weight(softmax(score(q k'))) v without storing the scores, where the Spec's two functions may do anything to single
// elements. weight() needs a row's whole sum, so keys that are more than one chunk are gone through twice.
#pragma once

#include "kernels/attention_tile.cuh"

template <class Spec>
PN_DEVICE void mapped_attention(const Spec& spec) {
  using Tile = AttentionTile<Spec>;
  const Tile tile{spec, int(spec.block.x) * Tile::kRows};
  const int chunks = Tile::kOneChunk ? 1 : quot(spec.key_count() + Tile::kChunk - 1, Tile::kChunk);
  typename Tile::Scores scores;
  // Sets each to change(row, key, half, its value), or to `outside` past the last key.
  const auto change_scores = [&](int chunk, float outside, const auto& change) {
#pragma unroll
    for (int i = 0; i < Tile::kKeyTiles * 4; ++i) {
      const int half = i / 2 % 2, key = tile.key_of(chunk, i);
      float& score = scores[i / 4][i % 4];
      score = change(tile.row_of(half), tile.exists(key) ? key : 0, half, score);
      if (!tile.exists(key)) score = outside;
    }
  };
  const auto compute_scores = [&](int step, int chunk) {
    const int next = step + 1;
    tile.await_keys();
    if (!Tile::kOneChunk)
      tile.copy_chunk(next, next < chunks ? next : next - chunks, next < 2 * chunks,
                      next >= chunks && next < 2 * chunks);
    tile.multiply_keys(step, scores);
    change_scores(chunk, lowest<float>(),
                  [&](int row, int key, int, float sum) { return spec.score(tile.head, row, key, sum); });
  };

  await_inputs(spec);
  tile.copy_queries();
  tile.copy_chunk(0, 0, true, Tile::kOneChunk);
  float top[2] = {lowest<float>(), lowest<float>()}, total[2] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    compute_scores(chunk, chunk);
#pragma unroll
    for (int half = 0; half < 2; ++half) Tile::weigh(scores, half, top[half], total[half]);
  }

  // What a weight below this warp's `top` is multiplied by, to be its share of the whole row.
  float share[2];
  auto* const moments = reinterpret_cast<Vec<float, 2>*>(tile.stages + (Tile::kOneChunk ? 1 : 2) * Tile::kStage);
  const auto moments_of = [&](int part, int half) -> Vec<float, 2>& {
    return moments[part * Tile::kRows + tile.warp_row + half * 8 + tile.lane / 4];
  };
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    total[half] = quad_sum(total[half]);
    share[half] = fast_reciprocal(total[half]);
    if (Spec::kKeyWarps > 1 && tile.lane % 4 == 0) moments_of(tile.key_warp, half) = {{top[half], total[half]}};
  }
  if constexpr (Spec::kKeyWarps > 1) {
    sync_block();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = lowest<float>(), whole = 0;
#pragma unroll
      for (int part = 0; part < Spec::kKeyWarps; ++part) largest = fmaxf(largest, moments_of(part, half).at[0]);
#pragma unroll
      for (int part = 0; part < Spec::kKeyWarps; ++part)
        whole = fmaf(softmax_weight(moments_of(part, half).at[0], largest), moments_of(part, half).at[1], whole);
      share[half] = softmax_weight(top[half], largest) * fast_reciprocal(whole);
    }
  }

  typename Tile::Sums sums = {};
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const int step = Tile::kOneChunk ? 0 : chunks + chunk;
    if (!Tile::kOneChunk) compute_scores(step, chunk);
    change_scores(chunk, 0, [&](int row, int key, int half, float score) {
      return spec.weight(tile.head, row, key,
                         (Tile::kOneChunk ? score : softmax_weight(score, top[half])) * share[half]);
    });
    tile.multiply_values(step, scores, sums);
  }

  sync_block();
#pragma unroll
  for (int half = 0; half < 2; ++half) tile.store_partial(sums, half);
  tile.finish([&](int row, int column) {
    Vec<float, Spec::kVector> result{};
#pragma unroll
    for (int part = 0; part < Spec::kKeyWarps; ++part) {
      const auto partial = load<Spec::kVector>(tile.partial(part, row) + column);
#pragma unroll
      for (int i = 0; i < Spec::kVector; ++i) result.at[i] += partial.at[i];
    }
    return result;
  });
}
