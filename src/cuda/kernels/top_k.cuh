// Top-k in one launch, a block for each row. A quick bound discards most elements, a histogram sorts the rest into
// bins, and counting within its bin gives each of the best its rank.
//
// Spec::count() and Spec::k() may be constants or values known only at run time.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"

template <int kBytes>
struct KeyOfSize {
  using Type = u32;
};
template <>
struct KeyOfSize<8> {
  using Type = u64;
};

/// An unsigned number that is larger for an element that comes earlier.
template <class T>
PN_DEVICE auto sort_key(T value, bool largest) {
  using Key = typename KeyOfSize<sizeof(T)>::Type;
  constexpr int kTopBit = 8 * sizeof(Key) - 1;
  constexpr Key kTop = Key{1} << kTopBit;
  Key key;
  if constexpr (kIsFloat<T>) {
    const T unsigned_zero = value + T{};
    memcpy(&key, &unsigned_zero, sizeof(T));
    key = value != value ? ~Key{} : key ^ ((Key{} - (key >> kTopBit)) | kTop);
  } else {
    key = static_cast<Key>(value) ^ (kIsSigned<T> ? kTop : 0);
  }
  return largest ? key : static_cast<Key>(~key);
}

template <class Spec>
struct TopKRow {
  using Key = typename KeyOfSize<sizeof(typename Spec::Element)>::Type;
  struct alignas(2 * sizeof(Key)) Entry {
    Key key;
    int position;

    PN_DEVICE bool beats(Entry other) const {
      return key > other.key || (key == other.key && position < other.position);
    }
    PN_DEVICE u32 prefix() const { return static_cast<u32>(key >> (8 * sizeof(Key) - 32)); }
  };
  static constexpr int kWarps = Spec::kThreads / 32;
  static constexpr int kBins = 2 * Spec::kThreads;
  static constexpr int kNoPosition = 0x7fffffff;

  const Spec& spec;
  int row = spec.block.x;
  int lane = threadIdx.x % 32;
  int warp = threadIdx.x / 32;
  u32* of_warps = reinterpret_cast<u32*>(shared_memory());
  u32* gathered_count = of_warps + 32;
  u32* cut = of_warps + 33;  // The last bin needed, and the entries up to its end.
  u32* bins = of_warps + 64;
  Entry* gathered = reinterpret_cast<Entry*>(bins + kBins);
  Entry* sorted = gathered + spec.capacity();
  Entry bound{0, kNoPosition};  // At least k elements beat it.
  Key held[Spec::kHeldTurns + (Spec::kHeldTurns == 0)][Spec::kWidth];

  /// Calls visit(entry) for each of this thread's elements.
  template <bool kFirstVisit = false, class Visit>
  PN_DEVICE void each(const Visit& visit) {
    constexpr int kPerTurn = Spec::kThreads * Spec::kWidth;
#pragma unroll(Spec::kHeldTurns > 0 ? Spec::kHeldTurns : 2)
    for (int turn = 0; turn < (Spec::kHeldTurns > 0 ? Spec::kHeldTurns : (spec.count() + kPerTurn - 1) / kPerTurn);
         ++turn) {
      const int first = turn * kPerTurn + threadIdx.x * Spec::kWidth;
      if ((turn + 1) * kPerTurn > spec.count() && first >= spec.count()) continue;
      Key(&keys)[Spec::kWidth] = held[Spec::kHeldTurns > 0 ? turn : 0];
      if constexpr (kFirstVisit || Spec::kHeldTurns == 0) {
        const auto values = spec.load(row, quot(first, Spec::kWidth));
#pragma unroll
        for (int i = 0; i < Spec::kWidth; ++i) keys[i] = sort_key(values.at[i], spec.largest());
      }
#pragma unroll
      for (int i = 0; i < Spec::kWidth; ++i) visit(Entry{keys[i], first + i});
    }
  }

  /// By the logarithm of the distance from the bound, since the elements crowd there. The best come first.
  PN_DEVICE u32 bin_of(Entry entry) const {
    constexpr int kPerDoubling = kBins / 32;
    const u32 distance = (entry.prefix() - bound.prefix()) | 1;
    const int zeros = __clz(distance);
    return zeros * kPerDoubling + kPerDoubling - 1 - (distance << zeros << 1) / (0x80000000U / kPerDoubling * 2);
  }

  PN_DEVICE u32 sum_through_lane(u32 value) const {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const u32 earlier = shuffle(value, (lane - step) & 31);
      if (lane >= step) value += earlier;
    }
    return value;
  }

  PN_DEVICE void clear_counts() {
    bins[threadIdx.x] = bins[threadIdx.x + Spec::kThreads] = 0;
    if (threadIdx.x == 0) *gathered_count = 0;
    sync_block();
  }

  /// If each warp has its share of k threads whose best reaches a bound, then k elements do. A warp judges one thread
  /// of every warp, because good elements often lie together.
  PN_DEVICE void find_bound() {
    const int quota = (spec.k() + kWarps - 1) / kWarps;
    u32 best = 0;
    each<true>([&](Entry entry) { best = max(best, entry.prefix()); });
    bins[threadIdx.x + threadIdx.x / 32] = best;
    sync_block();
    const int judged = lane * kWarps + warp;
    u32 left = (bins[judged + judged / 32] & ~31U) | lane;  // The lane tells equal keys apart.
    u32 low = 0;
    for (int i = 0; i < quota && quota <= 32; ++i) {
      low = warp_max(left);
      if (left == low) left = 0;
    }
    if (lane == 0) of_warps[warp] = low & ~31U;
    sync_block();
    bound.key = static_cast<Key>(~warp_max(~of_warps[lane % kWarps])) << (8 * sizeof(Key) - 32);
    clear_counts();
  }

  PN_DEVICE u32 count_mine(Entry other) {
    u32 count = 0;
    each([&](Entry entry) { count += entry.beats(other) ? 1 : 0; });
    return count;
  }

  /// Lists the elements that beat the bound. False if they do not fit.
  PN_DEVICE bool gather() {
    const u32 count = count_mine(bound);
    const u32 through = sum_through_lane(count);
    u32 place = shuffle(lane == 31 ? atomic_add(gathered_count, through) : 0, 31) + through - count;
    if (count > 0 && place + count <= spec.capacity()) {
      each([&](Entry entry) {
        if (entry.beats(bound)) gathered[place++] = entry;
      });
    }
    sync_block();
    return *gathered_count <= spec.capacity();
  }

  /// Leaves each bin's first rank in `bins`, and fills `cut`. False if the last bin is crowded.
  PN_DEVICE bool count_bins() {
    for (u32 i = threadIdx.x; i < *gathered_count; i += Spec::kThreads) atomic_add(bins + bin_of(gathered[i]), 1);
    sync_block();
    auto& pair = reinterpret_cast<Vec<u32, 2>*>(bins)[threadIdx.x];
    const Vec<u32, 2> counts = pair;
    u32 end = sum_through_lane(counts.at[0] + counts.at[1]);
    if (lane == 31) of_warps[warp] = end;
    sync_block();
    end += warp_sum(lane < warp ? of_warps[lane] : 0);
    const u32 middle = end - counts.at[1];
    pair = {{middle - counts.at[0], middle}};
    if (middle - counts.at[0] < spec.k() && end >= spec.k()) {
      cut[0] = 2 * threadIdx.x + (middle < spec.k() ? 1 : 0);
      cut[1] = middle < spec.k() ? end : middle;
    }
    sync_block();
    return cut[1] <= spec.k() + Spec::kSpareEntries;
  }

  /// Bisects the key and then the position, until few more than k elements beat the bound.
  PN_DEVICE void tighten_bound() {
    Entry tight{0, spec.count()};
    Key bit = Key{1} << (8 * sizeof(Key) - 1);
#pragma unroll 1
    for (int too_few = 0; bit != 0 || tight.position - too_few > 1; bit /= 2) {
      const Entry trial{tight.key | bit, bit != 0 ? tight.position : too_few + (tight.position - too_few) / 2};
      u32 count = warp_sum(count_mine(trial));
      sync_block();
      if (lane == 0) of_warps[warp] = count;
      sync_block();
      count = warp_sum(lane < kWarps ? of_warps[lane] : 0);
      if (count < spec.k() && bit == 0) too_few = trial.position;
      if (count >= spec.k()) tight = trial;
      if (count >= spec.k() && count <= spec.k() + Spec::kSpareEntries / 2) break;
    }
    bound = tight;
    clear_counts();
  }

  PN_DEVICE void rank() {
    for (u32 i = threadIdx.x; i < *gathered_count; i += Spec::kThreads) {
      const u32 bin = bin_of(gathered[i]);
      if (bin <= cut[0]) sorted[atomic_add(bins + bin, 1)] = gathered[i];
    }
    sync_block();
    for (u32 i = threadIdx.x; i < cut[1]; i += Spec::kThreads) {
      const Entry entry = sorted[i];
      const auto value = spec.element(row, entry.position);
      const u32 bin = bin_of(entry);
      const u32 first = bin == 0 ? 0 : bins[bin - 1];
      int ahead = first;
      for (u32 other = first; other < bins[bin]; ++other) ahead += sorted[other].beats(entry) ? 1 : 0;
      if (ahead < spec.k()) spec.finish(row, ahead, entry.position, value);
    }
  }
};

/// Shared memory holds 256 bytes, two words a thread, and capacity() + k + kSpareEntries entries.
template <class Spec>
PN_DEVICE void top_k(const Spec& spec) {
  TopKRow<Spec> row{spec};
  await_inputs(spec);
  if (spec.k() == 0) return;
  row.find_bound();
#pragma unroll 1
  while (!row.gather() || !row.count_bins()) row.tighten_bound();
  row.rank();
}

/// For a k too large for shared memory: each thread ranks one element against the whole row.
template <class Spec>
PN_DEVICE void rank_all(const Spec& spec) {
  const int blocks_per_row = (spec.count() + Spec::kThreads - 1) / Spec::kThreads;
  const int row = quot(spec.block.x, blocks_per_row);
  const int position = rest(spec.block.x, blocks_per_row) * Spec::kThreads + threadIdx.x;
  await_inputs(spec);
  if (position >= spec.count()) return;
  const auto value = spec.element(row, position);
  const auto key = sort_key(value, spec.largest());
  int ahead = 0;
  for (int vector = 0; vector < spec.count() / Spec::kWidth && ahead < spec.k(); ++vector) {
    const auto others = spec.load(row, vector);
#pragma unroll
    for (int i = 0; i < Spec::kWidth; ++i) {
      const auto other = sort_key(others.at[i], spec.largest());
      ahead += other > key || (other == key && vector * Spec::kWidth + i < position) ? 1 : 0;
    }
  }
  if (ahead < spec.k()) spec.finish(row, ahead, position, value);
}
