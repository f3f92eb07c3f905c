// Attention for very few queries, as in a decoder's step. The grid is (splits, queries of all heads), and the blocks of
// a cluster share out one query's keys. A few lanes take each key, 8 numbers each.
//
// Keys and values that are inputs of the run are fetched while earlier kernels finish. Where a cache is being
// lengthened, every block computes the new rows that it meets, and one of those that share them stores them at the end.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/running_softmax.cuh"
#include "kernels/tma.cuh"

/// The keys if kSide is 0, and else the values.
template <class Spec, int kSide>
struct DecodedSide {
  using Numbers = Vec<float, 8>;
  static constexpr bool kAppends = Spec::kAppendedSides >> kSide & 1, kEarly = Spec::kEarlySides >> kSide & 1;
  static constexpr int kUnits = (kSide == 0 ? Spec::kDepth : Spec::kWidth) / 8;

  const Spec& spec;
  int head, unit;
  const Numbers* first_update;  // By unit, in shared memory.
  Numbers rows[Spec::kUnroll];
  int start;

  template <class KeyAt>
  PN_DEVICE void fetch(const KeyAt& key_at) {
#pragma unroll
    for (int i = 0; i < Spec::kUnroll; ++i) {
      rows[i] = unit < kUnits && key_at(i) < spec.kept(kSide) ? spec.stored(kSide, head, key_at(i), unit) : Numbers{};
    }
  }

  PN_DEVICE Numbers updated(int key) const {
    return Spec::kOneStep || key == start ? first_update[unit] : spec.update(kSide, head, key - start, unit);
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

/// One column's result over some of the keys.
struct alignas(16) PartialResult {
  float sum, top, total;  // The largest score, and the sum of the weights.
};

template <int kParts, class PartAt>
PN_DEVICE PartialResult join_parts(const PartAt& part_at) {
  PartialResult joined{0, lowest<float>(), 0};
#pragma unroll
  for (int i = 0; i < kParts; ++i) joined.top = fmaxf(joined.top, part_at(i).top);
#pragma unroll
  for (int i = 0; i < kParts; ++i) {
    const PartialResult part = part_at(i);
    const float weight = softmax_weight(part.top, joined.top);
    joined.total = fmaf(weight, part.total, joined.total);
    joined.sum = fmaf(weight, part.sum, joined.sum);
  }
  return joined;
}

/// What a block needs of earlier kernels. Each piece is a wait for memory, so each has a warp of its own. That goes for
/// the halves of a row too, which a rotary embedding computes apart.
template <class Spec>
struct alignas(16) FreshRows {
  Vec<float, 8> query[Spec::kKeyLanes], updates[2][Spec::kKeyLanes];
  int starts[2];

  PN_DEVICE void compute(const Spec& spec, int head, int row) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int units = (warp < 4 ? Spec::kDepth : Spec::kWidth) / 8, half = (units + 1) / 2;
    const int unit = warp % 2 * half + lane;
    const bool has_unit = lane < half && unit < units;
    if (warp / 2 == 0 && has_unit) query[unit] = spec.query(head, row, unit);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if ((Spec::kAppendedSides >> side & 1) == 0) continue;
      if (warp / 2 == 1 + side && has_unit) updates[side][unit] = spec.update(side, head, 0, unit);
      if (warp == 6 + side && lane == 0) starts[side] = spec.start(side, head);
    }
  }
};

template <class Spec>
PN_DEVICE void decode_attention(const Spec& spec) {
  constexpr int kLanes = Spec::kKeyLanes, kPass = Spec::kThreads / kLanes, kWarps = Spec::kThreads / 32;
  constexpr int kWidth = Spec::kWidth;
  struct Shared {
    PartialResult splits[Spec::kSplits][kWidth];  // Sent to the first block.
    FreshRows<Spec> fresh;
    Barrier arrived;
    float warps[kWarps][kWidth + 2];
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes && kWarps >= 8);
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int split = spec.block.x, unit = rest(threadIdx.x, kLanes);
  const int head = Spec::kOneStep ? spec.block.y : quot(spec.block.y, spec.by_queries());
  const int row = Spec::kOneStep ? 0 : rest(spec.block.y, spec.by_queries());
  int first = 0;
  const auto key_at = [&](int i) { return first + (i * Spec::kSplits + split) * kPass + quot(threadIdx.x, kLanes); };

  DecodedSide<Spec, 0> keys{spec, head, unit, shared.fresh.updates[0]};
  DecodedSide<Spec, 1> values{spec, head, unit, shared.fresh.updates[1]};
  if constexpr (Spec::kSplits > 1) {
    if (split == 0 && threadIdx.x == 0) {
      set_up_barrier(&shared.arrived, 1, spec.block.is_repeat);
      arrive_expecting(&shared.arrived, sizeof(shared.splits));
      publish_barriers();
    }
    arrive_in_cluster_relaxed();
  }
  if (Spec::kEarlySides != 0) allow_early_inputs();
  if (keys.kEarly) keys.fetch(key_at);
  if (values.kEarly) values.fetch(key_at);
  if constexpr (Spec::kSplits > 1) wait_for_cluster();
  await_inputs(spec);
  float scores[Spec::kUnroll];
  const auto fetch_mask = [&] {
#pragma unroll
    for (int i = 0; i < Spec::kUnroll; ++i)
      scores[i] = spec.key_count() == 0 ? 0 : spec.mask(head, row, min(key_at(i), spec.key_count() - 1)).at[0];
  };
  shared.fresh.compute(spec, head, row);
  fetch_mask();
  sync_block();
  keys.start = shared.fresh.starts[0], values.start = shared.fresh.starts[1];
  const Vec<float, 8> query = unit < keys.kUnits ? shared.fresh.query[unit] : Vec<float, 8>{};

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
  const int column = threadIdx.x;
  PartialResult joined{};
  if (column < kWidth) {
    joined = join_parts<kWarps>([&](int warp) {
      return PartialResult{shared.warps[warp][column], shared.warps[warp][kWidth], shared.warps[warp][kWidth + 1]};
    });
    if constexpr (Spec::kSplits > 1) {
      const Vec<u32, 4> words{
          {__float_as_uint(joined.sum), __float_as_uint(joined.top), __float_as_uint(joined.total)}};
      send_to_block(&shared.splits[split][column], 0, words, &shared.arrived);
    }
  }
  if (split == Spec::kSplits - 1 && row == 0 && rest(head, Spec::kSharingHeads) == 0) {
    keys.store(quot(threadIdx.x, kLanes), kPass);
    values.store(quot(threadIdx.x, kLanes), kPass);
  }
  if (split != 0 || column >= kWidth) return;
  if constexpr (Spec::kSplits > 1) {
    wait_for_phase(&shared.arrived, 0);
    joined = join_parts<Spec::kSplits>([&](int from) { return shared.splits[from][column]; });
  }
  spec.finish(head, row, column, Vec<float, 1>{{spec.key_count() == 0 ? 0 : joined.sum / joined.total}});
}
