// Attention for very few queries, as in a decoder's step. The grid is (splits, queries of all heads), and the blocks of
// a cluster share out one query's keys. A few lanes take each key, 8 numbers each.
//
// Keys and values that are inputs of the run are fetched while earlier kernels finish. Where a cache is being
// lengthened, every block computes the new rows that it meets, and one of those that share them stores them at the end.
#pragma once

#include "kernels/cluster.cuh"
#include "kernels/launch.cuh"
#include "kernels/running_softmax.cuh"

/// The keys if kSide is 0, and else the values.
template <class Spec, int kSide>
struct DecodedSide {
  using Numbers = Vec<float, 8>;
  static constexpr bool kAppends = Spec::kAppendedSides >> kSide & 1, kEarly = Spec::kEarlySides >> kSide & 1;
  static constexpr int kUnits = (kSide == 0 ? Spec::kDepth : Spec::kWidth) / 8;

  const Spec& spec;
  int head, unit;
  Numbers rows[Spec::kUnroll], first_update;
  int start;

  template <class KeyAt>
  PN_DEVICE void fetch(const KeyAt& key_at) {
#pragma unroll
    for (int i = 0; i < Spec::kUnroll; ++i) {
      rows[i] = unit < kUnits && key_at(i) < spec.kept(kSide) ? spec.stored(kSide, head, key_at(i), unit) : Numbers{};
    }
  }

  /// The first round goes to registers, and the next few to the L2 cache.
  template <class KeyAt>
  PN_DEVICE void fetch_early(const KeyAt& key_at) {
    fetch(key_at);
#pragma unroll 1
    for (int i = Spec::kUnroll; i < 4 * Spec::kUnroll && unit < kUnits && key_at(i) < spec.kept(kSide); ++i) {
      spec.prefetch(kSide, head, key_at(i), unit);
    }
  }

  PN_DEVICE void fetch_update() {
    if constexpr (kAppends) {
      first_update = spec.update(kSide, head, 0, min(unit, kUnits - 1));
      start = spec.start(kSide, head);
    }
  }

  PN_DEVICE Numbers updated(int key) const {
    return Spec::kOneStep || key == start ? first_update : spec.update(kSide, head, key - start, unit);
  }

  template <class KeyAt>
  PN_DEVICE void append(const KeyAt& key_at) {
    if constexpr (kAppends) {
#pragma unroll
      for (int i = 0; i < Spec::kUnroll; ++i) {
        if (unit < kUnits && inside(key_at(i) - start, spec.query_count())) rows[i] = updated(key_at(i));
      }
    }
  }

  /// The new rows, and zeros for any others that lengthen the cache. The threads take `pass` keys at a time.
  PN_DEVICE void store(int own, int pass) const {
    if constexpr (kAppends) {
      if (unit >= kUnits) return;
      for (int key = start + own; key - start < spec.query_count(); key += pass) {
        if (inside(key, spec.key_count())) spec.keep(kSide, head, key, unit, updated(key));
      }
      for (int key = spec.kept(kSide) + own; key < spec.key_count(); key += pass) {
        if (!inside(key - start, spec.query_count())) spec.keep(kSide, head, key, unit, Numbers{});
      }
    }
  }
};

/// Joins results that each have their largest score and their sum of weights after them.
template <int kParts, int kWidth>
PN_DEVICE Vec<float, 4> join_parts(const float (&parts)[kParts][kWidth + 2], int column) {
  float top = lowest<float>(), total = 0, sum = 0;
#pragma unroll
  for (int i = 0; i < kParts; ++i) top = fmaxf(top, parts[i][kWidth]);
#pragma unroll
  for (int i = 0; i < kParts; ++i) {
    const float weight = softmax_weight(parts[i][kWidth], top);
    total = fmaf(weight, parts[i][kWidth + 1], total);
    sum = fmaf(weight, parts[i][column], sum);
  }
  return {{sum, top, total}};
}

template <class Spec>
PN_DEVICE void decode_attention(const Spec& spec) {
  constexpr int kLanes = Spec::kKeyLanes, kPass = Spec::kThreads / kLanes, kWarps = Spec::kThreads / 32;
  constexpr int kWidth = Spec::kWidth;
  struct Shared {
    float warps[kWarps][kWidth + 2], splits[Spec::kSplits][kWidth + 2];
  };
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int split = spec.block.x, unit = rest(threadIdx.x, kLanes);
  const int head = Spec::kOneStep ? spec.block.y : quot(spec.block.y, spec.by_queries());
  const int row = Spec::kOneStep ? 0 : rest(spec.block.y, spec.by_queries());
  int first = 0;
  const auto key_at = [&](int i) { return first + (i * Spec::kSplits + split) * kPass + quot(threadIdx.x, kLanes); };

  DecodedSide<Spec, 0> keys{spec, head, unit};
  DecodedSide<Spec, 1> values{spec, head, unit};
  if constexpr (Spec::kSplits > 1) arrive_in_cluster();
  if (Spec::kEarlySides != 0) allow_early_inputs();
  if (keys.kEarly) keys.fetch_early(key_at);
  if (values.kEarly) values.fetch_early(key_at);
  if constexpr (Spec::kSplits > 1) wait_for_cluster();
  await_inputs<Spec>();
  float scores[Spec::kUnroll];
  const auto fetch_mask = [&] {
#pragma unroll
    for (int i = 0; i < Spec::kUnroll; ++i)
      scores[i] = spec.key_count() == 0 ? 0 : spec.mask(head, row, min(key_at(i), spec.key_count() - 1)).at[0];
  };
  fetch_mask();
  values.fetch_update();
  keys.fetch_update();
  const Vec<float, 8> query = unit < keys.kUnits ? spec.query(head, row, unit) : Vec<float, 8>{};

  Vec<float, 8> sums{};
  float top = lowest<float>(), total = 0;
#pragma unroll 1
  for (; first < spec.key_count(); first += Spec::kUnroll * Spec::kSplits * kPass) {
    if (first > 0 || !keys.kEarly) keys.fetch(key_at);
    if (first > 0 || !values.kEarly) values.fetch(key_at);
    if (first > 0) fetch_mask();
    keys.append(key_at);
    values.append(key_at);
    float largest = top;
#pragma unroll
    for (int i = 0; i < Spec::kUnroll; ++i) {
      float product = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) product = fmaf(query.at[j], keys.rows[i].at[j], product);
#pragma unroll
      for (int mask = kLanes / 2; mask > 0; mask /= 2) product += from_lane_xor(product, mask);
      scores[i] = key_at(i) < spec.key_count() ? fmaf(product, spec.scale(), scores[i]) : lowest<float>();
      largest = fmaxf(largest, scores[i]);
    }
#pragma unroll
    for (int mask = kLanes; mask < 32; mask *= 2) largest = fmaxf(largest, from_lane_xor(largest, mask));
    const float shrink = softmax_weight(top, largest);
    top = largest;
    total *= shrink;
    for (float& sum : sums.at) sum *= shrink;
#pragma unroll
    for (int i = 0; i < Spec::kUnroll; ++i) {
      const float weight = softmax_weight(scores[i], top);
      total += weight;
#pragma unroll
      for (int j = 0; j < 8; ++j) sums.at[j] = fmaf(weight, values.rows[i].at[j], sums.at[j]);
    }
  }

#pragma unroll
  for (int mask = kLanes; mask < 32; mask *= 2) {
    total += from_lane_xor(total, mask);
    for (float& sum : sums.at) sum += from_lane_xor(sum, mask);
  }
  float* const mine = shared.warps[threadIdx.x / 32];
  if (threadIdx.x % 32 < values.kUnits) {
#pragma unroll
    for (int j = 0; j < 8; ++j) mine[unit * 8 + j] = sums.at[j];
  }
  if (threadIdx.x % 32 == 0) mine[kWidth] = top, mine[kWidth + 1] = total;
  sync_block();
  const int column = min(int(threadIdx.x), kWidth - 1);
  Vec<float, 4> joined = join_parts<kWarps, kWidth>(shared.warps, column);
  if constexpr (Spec::kSplits > 1) {
    float* const part = in_block(shared.splits[split], 0);
    if (threadIdx.x < kWidth) part[column] = joined.at[0];
    if (threadIdx.x == 0) part[kWidth] = joined.at[1], part[kWidth + 1] = joined.at[2];
    sync_cluster();
  }
  // Before the barrier, these stores would delay it.
  if (split == Spec::kSplits - 1 && row == 0 && rest(head, Spec::kSharingHeads) == 0) {
    keys.store(quot(threadIdx.x, kLanes), kPass);
    values.store(quot(threadIdx.x, kLanes), kPass);
  }
  if (split != 0) return;
  if constexpr (Spec::kSplits > 1) joined = join_parts<Spec::kSplits, kWidth>(shared.splits, column);
  const float result = spec.key_count() == 0 ? 0 : joined.at[0] / joined.at[2];
  if (threadIdx.x < kWidth) spec.finish(head, row, column, Vec<float, 1>{{result}});
}
