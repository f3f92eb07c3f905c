// Top-k of a long row by a cluster of blocks, whose threads hold all of it. The blocks agree on a bound that a few
// more than k elements reach, and send those to each other, sorted. Each then ranks its own by searching every list.
#pragma once

#include "kernels/exchange.cuh"
#include "kernels/top_k.cuh"

template <class Spec>
struct TopKCluster {
  static constexpr int kBlocks = Spec::kBlocks, kWarps = Spec::kThreads / 32, kHeld = Spec::kHeldTurns * Spec::kWidth;
  /// Larger for an element that comes earlier, and different for each. Zero is no element.
  using Entry = u64;

  struct Shared {
    /// Each block's elements that reach the bound. The pitch spreads the lists over the banks.
    alignas(16) Entry lists[kBlocks][Spec::kCapacity + 2], own[Spec::kCapacity + 2], sorted[Spec::kCapacity + 2];
    Entry bests[kWarps][33], trials[kWarps], bounds[kBlocks];
    u32 reaching[kWarps], counts[kBlocks], own_count;
    Barrier bounds_full, lists_full;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes && kWarps <= 32 && 32 % kBlocks == 0);

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int rank = spec.block.x, row = spec.block.y, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  u32 keys[kHeld];

  /// Good elements often lie together, so the blocks take runs of 32 vectors in turn.
  PN_DEVICE int position_of(int i) const {
    return (((i / Spec::kWidth * kWarps + warp) * kBlocks + rank) * 32 + lane) * Spec::kWidth + i % Spec::kWidth;
  }
  PN_DEVICE Entry entry(int i) const {
    const bool exists = i < kHeld - Spec::kWidth || position_of(i) < spec.count();
    return exists ? Entry{keys[i]} << 32 | ~u32(position_of(i)) : 0;
  }

  PN_DEVICE void set_up() const {
    if (threadIdx.x < kWarps) shared.reaching[threadIdx.x] = 0;
    if (threadIdx.x == 0) {
      shared.own_count = 0;
      expect_bytes(&shared.bounds_full, sizeof(shared.bounds), spec.block.is_repeat);
      set_up_barrier(&shared.lists_full, kBlocks, spec.block.is_repeat);
    }
    share_barriers<true>();
  }

  PN_DEVICE void load() {
#pragma unroll
    for (int i = 0; i < kHeld; i += Spec::kWidth) {
      const auto values = spec.load(row, quot(min(position_of(i), spec.count() - 1), Spec::kWidth));
#pragma unroll
      for (int j = 0; j < Spec::kWidth; ++j) keys[i + j] = sort_key(values.at[j], spec.largest());
    }
  }

  static PN_DEVICE Entry best_in_warp(Entry own) {
    const u32 key = warp_max(own >> 32);
    return Entry{key} << 32 | warp_max(own >> 32 == key ? u32(own) : 0);
  }

  /// One that each block's share of k reaches. Each warp proposes a trial from a diagonal of the threads' best
  /// elements, the lowest of which is sure to serve, and the highest that does is taken.
  PN_DEVICE Entry find_bound() {
    const int quota = (spec.k() + kBlocks - 1) / kBlocks;
    Entry best = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) best = entry(i) > best ? entry(i) : best;
    shared.bests[warp][lane] = best;
    sync_block();
    Entry left = shared.bests[(warp + lane) % kWarps][lane], trial = 0;
#pragma unroll 1
    for (int taken = 0; taken < quota; taken += kWarps) {
      trial = best_in_warp(left);
      if (left == trial) left = 0;
    }
    if (lane == 0) shared.trials[warp] = trial;
    sync_block();
    u32 reaching = 0;
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      const u32 votes = ballot(best >= shared.trials[i]);
      if (lane == i) reaching = __popc(votes);
    }
    if (lane < kWarps) atomic_add(&shared.reaching[lane], reaching);
    sync_block();
    if (warp == 0) {
      const Entry own = best_in_warp(shared.reaching[lane % kWarps] >= quota ? shared.trials[lane % kWarps] : 0);
      const Vec<u32, 2> words{{u32(own), u32(own >> 32)}};
      if (lane < kBlocks) send_to_block(&shared.bounds[rank], lane, words, &shared.bounds_full);
    }
    wait_for_phase(&shared.bounds_full, 0);
    return ~best_in_warp(~shared.bounds[lane % kBlocks]);
  }

  /// Calls use(entry, its place) for `count` entries. Neighbouring lanes share one, and its place is the sum of what
  /// count_better(entry, part) gives them.
  template <class Count, class Use>
  PN_DEVICE void place_each(const Entry* entries, int count, const Count& count_better, const Use& use) const {
#pragma unroll 1
    for (int first = warp * (32 / kBlocks); first < count; first += Spec::kThreads / kBlocks) {
      const int i = first + lane / kBlocks;
      const Entry own = entries[min(i, count - 1)];
      u32 place = count_better(own, lane % kBlocks);
#pragma unroll
      for (int mask = kBlocks / 2; mask > 0; mask /= 2) place += shuffle_xor(place, mask);
      if (lane % kBlocks == 0 && i < count) use(own, place);
    }
  }

  PN_DEVICE void sort_own(int count) const {
    const auto count_better = [&](Entry own, int part) {
      u32 better = 0;
#pragma unroll 4
      for (int i = part; i < count; i += kBlocks) better += shared.own[i] > own ? 1 : 0;
      return better;
    };
    place_each(shared.own, count, count_better, [&](Entry own, u32 place) { shared.sorted[place] = own; });
    if (threadIdx.x == 0) shared.sorted[count] = 0;
  }

  /// Fills the lists, as far as they have room, and the counts.
  PN_DEVICE void exchange(Entry bound, int parity) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (entry(i) >= bound) shared.own[min(atomic_add(&shared.own_count, 1), u32(Spec::kCapacity))] = entry(i);
    }
    sync_block();
    const int count = shared.own_count, sent = min(count, Spec::kCapacity), pairs = (sent + 1) / 2;
    sort_own(sent);
    sync_block();
    if (threadIdx.x < kBlocks) {
      arrive_expecting_in_block(&shared.lists_full, threadIdx.x, 16 * pairs + 4);
      send_to_block(&shared.counts[rank], threadIdx.x, Vec<u32, 1>{{u32(count)}}, &shared.lists_full);
    }
#pragma unroll 1
    for (int at = 2 * rest(threadIdx.x, Spec::kThreads / kBlocks); at < sent; at += 2 * Spec::kThreads / kBlocks) {
      const auto pair = *reinterpret_cast<const Vec<u32, 4>*>(shared.sorted + at);
      send_to_block(shared.lists[rank] + at, quot(threadIdx.x, Spec::kThreads / kBlocks), pair, &shared.lists_full);
    }
    wait_for_phase(&shared.lists_full, parity);
  }

  /// Where a list overflows, it bisects until none does. None can at the k-th element itself.
  PN_DEVICE void gather(Entry bound) {
    if (bound == 0) bound = 1;
    Entry enough = bound, highest = ~Entry{};
#pragma unroll 1
    for (int parity = 0;; parity ^= 1) {
      exchange(bound, parity);
      const u32 count = lane < kBlocks ? shared.counts[lane] : 0;
      const bool too_few = warp_sum(count) < spec.k();
      if (!too_few && warp_max(count) <= Spec::kCapacity) return;
      too_few ? highest = bound - 1 : enough = bound;
      bound = highest - (highest - enough) / 2;
      sync_block();
      if (threadIdx.x == 0) shared.own_count = 0;
      sync_cluster();
    }
  }

  /// A key gives its element back, but for the sign of a zero and the bits of a NaN.
  PN_DEVICE auto value_of(u32 key, int position) const {
    using Element = typename Spec::Element;
    constexpr u32 kTop = 1U << 31;
    if (!spec.largest()) key = ~key;
    if constexpr (kIsFloat<Element>) {
      const float value = __uint_as_float(key >= kTop ? key ^ kTop : ~key);
      return value == 0 || value != value ? spec.element(row, position) : value;
    } else {
      return static_cast<Element>(key ^ (kIsSigned<Element> ? kTop : 0));
    }
  }

  PN_DEVICE void rank_own() const {
    const u32 others = shared.counts[lane % kBlocks];
    const auto count_better = [&](Entry own, int list) {
      u32 better = 0;
#pragma unroll
      for (u32 step = Spec::kLongestStep; step > 0; step /= 2) {
        if (better + step <= others && shared.lists[list][better + step - 1] > own) better += step;
      }
      return better;
    };
    place_each(shared.sorted, shared.counts[rank], count_better, [&](Entry own, u32 place) {
      const int position = ~u32(own);
      if (place < spec.k()) spec.finish(row, place, position, value_of(own >> 32, position));
    });
  }
};

template <class Spec>
PN_DEVICE void top_k_cluster(const Spec& spec) {
  TopKCluster<Spec> row{spec};
  row.set_up();
  await_inputs(spec);
  row.load();
  row.gather(row.find_bound());
  row.rank_own();
}
