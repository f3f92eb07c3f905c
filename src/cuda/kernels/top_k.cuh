// Top-k in one launch, with no sort. Every block of a row finds the same bound that at least k elements reach, gathers
// those, and writes its share of them to their ranks, which it finds by counting.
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
template <bool kLargest, class T>
PN_DEVICE auto sort_key(T value) {
  using Key = typename KeyOfSize<sizeof(T)>::Type;
  constexpr Key kTop = Key{1} << (8 * sizeof(Key) - 1);
  Key key;
  if constexpr (kIsFloat<T>) {
    memcpy(&key, &value, sizeof(T));
    key = value != value ? ~Key{} : value == 0 ? kTop : (key & kTop) != 0 ? ~key : key | kTop;
  } else {
    key = static_cast<Key>(value) ^ (kIsSigned<T> ? kTop : 0);
  }
  return kLargest ? key : static_cast<Key>(~key);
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
  };
  static constexpr int kWarps = Spec::kThreads / 32;
  static constexpr int kTurns = (Spec::kCount / Spec::kWidth + Spec::kThreads - 1) / Spec::kThreads;
  static constexpr bool kFits = kTurns * Spec::kWidth * sizeof(Key) <= 128;

  const Spec& spec;
  int row = quot(blockIdx.x, Spec::kBlocksPerRow);
  u32* counters = reinterpret_cast<u32*>(shared_memory());  // 32 of the warps', then the lengths of the two lists.
  Entry* gathered = reinterpret_cast<Entry*>(counters + 64);
  Entry* mine = gathered + Spec::kCapacity;
  Key held[kFits ? kTurns : 1][Spec::kWidth];

  /// Calls visit(entry) for each of this thread's elements.
  template <bool kFirstVisit = false, class Visit>
  PN_DEVICE void each(const Visit& visit) {
#pragma unroll(kFits ? kTurns : 4)
    for (int turn = 0; turn < kTurns; ++turn) {
      const int first = (turn * Spec::kThreads + threadIdx.x) * Spec::kWidth;
      if ((turn + 1) * Spec::kThreads * Spec::kWidth > Spec::kCount && first >= Spec::kCount) continue;
      Key(&keys)[Spec::kWidth] = held[kFits ? turn : 0];
      if constexpr (kFirstVisit || !kFits) {
        const auto values = spec.load(row, quot(first, Spec::kWidth));
#pragma unroll
        for (int i = 0; i < Spec::kWidth; ++i) keys[i] = sort_key<Spec::kLargest != 0>(values.at[i]);
      }
#pragma unroll
      for (int i = 0; i < Spec::kWidth; ++i) visit(Entry{keys[i], first + i});
    }
  }

  /// If each warp has its share of k threads whose best reaches a bound, then k elements do.
  PN_DEVICE Entry quick_bound() {
    constexpr int kShift = 8 * sizeof(Key) - 32;
    constexpr int kQuota = (Spec::kK + kWarps - 1) / kWarps;
    u32 best = 0;
    each<true>([&](Entry entry) { best = max(best, static_cast<u32>(entry.key >> kShift)); });
    u32 bound = 0;
    if constexpr (kQuota <= 32) {
      // The lane in the low bits tells equal keys apart.
      u32 left = (best & ~31U) | threadIdx.x % 32;
      for (int i = 0; i < kQuota; ++i) {
        bound = warp_max(left);
        if (left == bound) left = 0;
      }
    }
    if (threadIdx.x % 32 == 0) counters[threadIdx.x / 32] = bound & ~31U;
    if (threadIdx.x < 2) counters[32 + threadIdx.x] = 0;
    sync_block();
    return {static_cast<Key>(~warp_max(~counters[threadIdx.x % 32 % kWarps])) << kShift, Spec::kCount};
  }

  PN_DEVICE u32 count_beating(Entry bound) {
    u32 count = 0;
    each([&](Entry entry) { count += entry.beats(bound) ? 1 : 0; });
    count = warp_sum(count);
    sync_block();
    if (threadIdx.x % 32 == 0) counters[threadIdx.x / 32] = count;
    sync_block();
    return warp_sum(threadIdx.x % 32 < kWarps ? counters[threadIdx.x % 32] : 0);
  }

  /// A bound that between k and kCapacity elements beat, by bisection of the key and then of the position.
  PN_DEVICE Entry tight_bound() {
    Entry bound{0, Spec::kCount};
#pragma unroll 1
    for (Key bit = Key{1} << (8 * sizeof(Key) - 1); bit != 0; bit /= 2) {
      const u32 count = count_beating({bound.key | bit, Spec::kCount});
      if (count >= Spec::kK) bound.key |= bit;
      if (count >= Spec::kK && count <= Spec::kCapacity) return bound;
    }
#pragma unroll 1
    for (int low = 0; bound.position - low > 1;) {
      const int middle = low + (bound.position - low) / 2;
      const u32 count = count_beating({bound.key, middle});
      (count >= Spec::kK ? bound.position : low) = middle;
      if (count >= Spec::kK && count <= Spec::kCapacity) break;
    }
    return bound;
  }

  /// Lists the elements that beat `bound`, and this block's share of them. False if they do not fit.
  PN_DEVICE bool gather(Entry bound) {
    u32 count = 0;
    each([&](Entry entry) { count += entry.beats(bound) ? 1 : 0; });
    u32 through = count;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const u32 earlier = shuffle(through, (threadIdx.x - step) % 32);
      if (threadIdx.x % 32 >= step) through += earlier;
    }
    u32 place = threadIdx.x % 32 == 31 ? atomic_add(counters + 32, through) : 0;
    place = shuffle(place, 31) + through - count;
    if (count > 0 && place + count <= Spec::kCapacity) {
      each([&](Entry entry) {
        if (entry.beats(bound)) gathered[place++] = entry;
      });
    }
    sync_block();
    const u32 length = counters[32];
    if (length > Spec::kCapacity) return false;
    for (u32 i = threadIdx.x; i < length; i += Spec::kThreads) {
      // A hash, since the best positions often share a residue.
      const u32 owner = (gathered[i].position * 2654435761U >> 16) % Spec::kBlocksPerRow;
      if (owner == blockIdx.x % Spec::kBlocksPerRow) mine[atomic_add(counters + 33, 1)] = gathered[i];
    }
    sync_block();
    return true;
  }

  PN_DEVICE void rank() {
    const int length = counters[32];
    for (u32 i = threadIdx.x / 32; i < counters[33]; i += kWarps) {
      const Entry entry = mine[i];
      const auto value = spec.element(row, entry.position);
      u32 ahead = 0;
#pragma unroll 4
      for (int other = threadIdx.x % 32; other < length; other += 32) ahead += gathered[other].beats(entry) ? 1 : 0;
      ahead = warp_sum(ahead);
      if (threadIdx.x % 32 == 0 && ahead < Spec::kK) spec.finish(row, ahead, entry.position, value);
    }
  }
};

template <class Spec>
PN_DEVICE void top_k(const Spec& spec) {
  TopKRow<Spec> row{spec};
  await_inputs<Spec>();
  auto bound = row.quick_bound();
#pragma unroll 1
  while (!row.gather(bound)) {
    bound = row.tight_bound();
    if (threadIdx.x == 0) row.counters[32] = 0;
    sync_block();
  }
  row.rank();
}

/// For a k too large to gather: each thread ranks one element against the whole row.
template <class Spec>
PN_DEVICE void rank_all(const Spec& spec) {
  const int row = quot(blockIdx.x, Spec::kBlocksPerRow);
  const int position = rest(blockIdx.x, Spec::kBlocksPerRow) * Spec::kThreads + threadIdx.x;
  await_inputs<Spec>();
  if (position >= Spec::kCount) return;
  const auto value = spec.element(row, position);
  const auto key = sort_key<Spec::kLargest != 0>(value);
  int ahead = 0;
  for (int vector = 0; vector < Spec::kCount / Spec::kWidth && ahead < Spec::kK; ++vector) {
    const auto others = spec.load(row, vector);
#pragma unroll
    for (int i = 0; i < Spec::kWidth; ++i) {
      const auto other = sort_key<Spec::kLargest != 0>(others.at[i]);
      ahead += other > key || (other == key && vector * Spec::kWidth + i < position) ? 1 : 0;
    }
  }
  if (ahead < Spec::kK) spec.finish(row, ahead, position, value);
}
