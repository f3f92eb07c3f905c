// A block's share of an image whose channels lie side by side. The grid is (chunks of pixels, tiles of channels,
// images). A thread keeps to one vector of channels, and kWalkers of them share the chunk. Several chunks exchange
// their partial results within a cluster, or else one kernel leaves those in memory and a second one joins them.
#pragma once

#include "kernels/exchange.cuh"
#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"

enum class Phase { Whole, Partial, Join, Cluster };

template <class Spec>
struct PixelBlock {
  static constexpr int kWidth = Spec::kWidth, kTile = Spec::kTile, kGroup = Spec::kGroup;
  static constexpr int kLanes = kTile / kWidth, kWalkers = Spec::kThreads / kLanes, kGroups = kTile / kGroup;
  /// A thread first joins this many of its channels, which belong to one group.
  static constexpr int kJoined = Spec::kJoined, kHeld = kWidth / kJoined;
  static constexpr int kAhead = 4;  // Loads in flight.
  static constexpr bool kInCluster = Spec::kPhase == Phase::Cluster;
  using Values = Vec<float, kWidth>;

  struct Shared {
    alignas(16) float walkers[kWalkers][kLanes * kHeld + 4];
    alignas(16) float first[kGroups], second[kGroups];
    alignas(16) float partials[kInCluster ? Spec::kChunks : 1][kInCluster ? kGroups * Spec::kPartials : 1];
    Barrier partials_full;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int lane = rest(threadIdx.x, kLanes), walker = quot(threadIdx.x, kLanes);
  /// Where the tiles do not divide the channels, the last one overlaps the one before.
  const int first_channel = min(int(spec.block.y) * kTile, Spec::kChannels - kTile);
  const int image = spec.block.z, vector = quot(first_channel, kWidth) + lane;
  const int first_pixel = spec.block.x * spec.chunk() + walker;
  const int end = walker < kWalkers ? spec.block.x * spec.chunk() + pixels_of(spec.block.x) : 0;
  Values kept[Spec::kKeptTurns > 0 ? Spec::kKeptTurns : 1];  // All its pixels, if they are few.

  /// Where the number of pixels is open, the last few chunks may have none.
  PN_DEVICE int pixels_of(int chunk) const { return max(min(spec.chunk(), spec.pixels() - chunk * spec.chunk()), 0); }
  /// Of one element in its group's mean over the image, or over a chunk.
  PN_DEVICE float share() const { return 1.0F / (float(spec.pixels()) * kGroup); }
  PN_DEVICE float share_of(int chunk) const {
    const auto over = [&](int which) { return 1.0F / (float(max(pixels_of(which), 1)) * kGroup); };
    if constexpr (!Spec::Pixels::kFixed) return over(chunk);
    return chunk + 1 == Spec::kChunks ? over(Spec::kChunks - 1) : over(0);
  }
  PN_DEVICE int group_of(int element) const { return quot(lane * kWidth + element, kGroup); }
  PN_DEVICE auto* partial_of(int group, int chunk) const {
    if constexpr (kInCluster) {
      return shared.partials[chunk] + group * Spec::kPartials;
    } else {
      const int row = (image * Spec::kTiles + spec.block.y) * kGroups + group;
      return spec.partials + (row * Spec::kChunks + chunk) * Spec::kPartials;
    }
  }

  /// Then comes share_barriers().
  PN_DEVICE void expect_partials() const {
    if constexpr (kInCluster) {
      if (threadIdx.x == 0) expect_bytes(&shared.partials_full, sizeof(shared.partials), spec.block.is_repeat);
    }
  }

  /// Gives the other chunks partial(group), which is that of kRun groups from there on.
  template <int kRun = 1, class Partial>
  PN_DEVICE void publish(const Partial& partial) const {
    each_group([&](int i) {
      if (i >= kGroups / kRun) return;
      const auto values = partial(i * kRun);
      float* const to = partial_of(i * kRun, spec.block.x);
      if constexpr (kInCluster) {
#pragma unroll
        for (int chunk = 0; chunk < Spec::kChunks; ++chunk)
          send_to_block(to, cluster_rank() - spec.block.x + chunk, bits_of(values), &shared.partials_full);
      } else {
        store(to, values);
      }
    });
    if constexpr (kInCluster) wait_for_phase(&shared.partials_full, 0);
  }

  /// Calls visit(pixel, values) for each of this thread's pixels.
  template <bool kAgain = false, class Visit>
  PN_DEVICE void each(const Visit& visit) {
    if constexpr (Spec::kKeptTurns > 0) {
      if (first_pixel >= end) return;
#pragma unroll
      for (int i = 0; !kAgain && i < Spec::kKeptTurns; ++i)
        kept[i] = spec.load(image, min(first_pixel + i * kWalkers, end - 1), vector);
#pragma unroll
      for (int i = 0; i < Spec::kKeptTurns; ++i) {
        if (first_pixel + i * kWalkers < end) visit(first_pixel + i * kWalkers, kept[i]);
      }
      return;
    }
#pragma unroll 1
    for (int pixel = first_pixel; pixel < end; pixel += kAhead * kWalkers) {
      Values values[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) values[i] = spec.load(image, min(pixel + i * kWalkers, end - 1), vector);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (pixel + i * kWalkers < end) visit(pixel + i * kWalkers, values[i]);
      }
    }
  }

  static PN_DEVICE constexpr int team_for(int results, int terms) {
    int team = 1;
    while (team < 32 && team < terms && 2 * team * results <= Spec::kThreads) team *= 2;
    return team;
  }

  /// to[i] combines term(i, 0) to term(i, kTerms - 1). The whole block calls it, and sees the results afterwards.
  template <int kResults, int kTerms, class Term>
  PN_DEVICE void fold(float* to, const Term& term) const {
    constexpr int kTeam = team_for(kResults, kTerms);
    const int member = rest(threadIdx.x, kTeam);
#pragma unroll
    for (int first = 0; first < kResults; first += Spec::kThreads / kTeam) {
      if (first + quot(threadIdx.x / 32 * 32, kTeam) >= kResults) break;
      const int result = first + quot(threadIdx.x, kTeam);
      float total = spec.identity();
#pragma unroll(kTerms <= 16 * kTeam ? 16 : 8)
      for (int i = 0; i < kTerms; i += kTeam) {
        const float value = term(min(result, kResults - 1), min(i + member, kTerms - 1));
        if (i + member < kTerms) total = spec.combine(total, value);
      }
#pragma unroll
      for (int mask = kTeam / 2; mask > 0; mask /= 2) {
        total = spec.combine(total, __uint_as_float(shuffle_xor(__float_as_uint(total), mask)));
      }
      if (result < kResults && member == 0) to[result] = total;
    }
    sync_block();
  }

  /// Combines the threads' values into one for each group.
  PN_DEVICE void gather(const Values& mine, float* to) const {
    constexpr int kRun = kHeld < 4 ? kHeld : 4, kPerGroup = kGroup / kJoined;
#pragma unroll
    for (int first = 0; first < kHeld; first += kRun) {
      Vec<float, kRun> run;
#pragma unroll
      for (int i = 0; i < kRun * kJoined; ++i) {
        const float value = mine.at[first * kJoined + i];
        run.at[i / kJoined] = i % kJoined == 0 ? value : spec.combine(run.at[i / kJoined], value);
      }
      if (walker < kWalkers) store(&shared.walkers[walker][lane * kHeld + first], run);
    }
    sync_block();
    fold<kGroups, kWalkers * kPerGroup>(to, [&](int group, int i) {
      return shared.walkers[quot(i, kPerGroup)][group * kPerGroup + rest(i, kPerGroup)];
    });
  }

  template <class Visit>
  static PN_DEVICE void each_group(const Visit& visit) {
#pragma unroll
    for (int first = 0; first < kGroups; first += Spec::kThreads) {
      if (first + threadIdx.x < kGroups) visit(first + threadIdx.x);
    }
  }

  /// Leaves in `first` what each channel's pixels combine to: those of the chunk in the phase Partial, else all.
  PN_DEVICE void reduce() {
    if constexpr (Spec::kPhase != Phase::Join) {
      Values mine;
      for (float& total : mine.at) total = spec.identity();
      each([&](int, const Values& values) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) mine.at[i] = spec.combine(mine.at[i], values.at[i]);
      });
      gather(mine, shared.first);
    }
    constexpr int kRun = kInCluster && kTile % 4 == 0 ? 4 : 1;
    if constexpr (Spec::kPhase == Phase::Partial || kInCluster)
      publish<kRun>([&](int channel) { return load<kRun>(shared.first + channel); });
    if constexpr (Spec::kPhase == Phase::Join || kInCluster)
      fold<kTile, Spec::kChunks>(shared.first, [&](int channel, int chunk) { return *partial_of(channel, chunk); });
  }

  /// Leaves each group's sum in `first`, and the squares of its distances from its mean in `second`. A thread sums
  /// distances from its own first values, so that a large mean cannot swallow the variance.
  PN_DEVICE void measure_chunk() {
    Values origin{}, sums{}, squares{};
    float count = 0;
    each([&](int pixel, const Values& values) {
      if (Spec::kCentred && pixel == first_pixel) origin = values;
      count += 1;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float distance = values.at[i] - origin.at[i];
        sums.at[i] += distance;
        squares.at[i] = fmaf(distance, distance, squares.at[i]);
      }
    });
    if constexpr (Spec::kCentred) {
      Values totals;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) totals.at[i] = fmaf(origin.at[i], count, sums.at[i]);
      gather(totals, shared.first);
      const float share = share_of(spec.block.x);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float shift = origin.at[i] - shared.first[group_of(i)] * share;
        if (count > 0) squares.at[i] = fn::max(fmaf(shift, fmaf(shift, count, 2 * sums.at[i]), squares.at[i]), 0.0F);
      }
    }
    gather(squares, shared.second);
  }

  /// The same for the whole image, from the chunks' results.
  PN_DEVICE void join_chunks() const {
    if constexpr (Spec::kCentred) {
      fold<kGroups, Spec::kChunks>(shared.first, [&](int group, int chunk) { return *partial_of(group, chunk); });
    }
    fold<kGroups, Spec::kChunks>(shared.second, [&](int group, int chunk) {
      const auto partial = ::load<2>(partial_of(group, chunk));
      if (!Spec::kCentred) return partial.at[1];
      const float count = pixels_of(chunk) * kGroup;
      const float shift = partial.at[0] * share_of(chunk) - mean_of(group);
      return fmaf(shift * shift, count, partial.at[1]);
    });
  }

  PN_DEVICE float mean_of(int group) const { return Spec::kCentred ? shared.first[group] * share() : 0; }
};
