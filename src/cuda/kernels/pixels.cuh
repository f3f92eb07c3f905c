// Reductions and normalisations over the pixels of images whose channels lie side by side. The grid is (chunks of
// pixels, tiles of channels, images). A thread keeps to one vector of channels, and kWalkers of them share the chunk.
// With several chunks, one kernel leaves a partial result for each and a second one joins them.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"

enum class Phase { Whole, Partial, Join };

template <class Spec>
struct PixelBlock {
  static constexpr int kWidth = Spec::kWidth, kTile = Spec::kTile, kGroup = Spec::kGroup;
  static constexpr int kLanes = kTile / kWidth, kWalkers = Spec::kThreads / kLanes, kGroups = kTile / kGroup;
  /// A thread first joins this many of its channels, which belong to one group.
  static constexpr int kJoined = Spec::kJoined, kHeld = kWidth / kJoined;
  static constexpr int kAhead = 4;  // Loads in flight.
  using Values = Vec<float, kWidth>;

  struct Shared {
    alignas(16) float walkers[kWalkers][kLanes * kHeld + 4];
    float first[kGroups], second[kGroups];
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int lane = rest(threadIdx.x, kLanes), walker = quot(threadIdx.x, kLanes);
  const int image = spec.block.z, vector = spec.block.y * kLanes + lane;
  const int first_pixel = spec.block.x * spec.chunk() + walker;
  const int end = walker < kWalkers ? spec.block.x * spec.chunk() + pixels_of(spec.block.x) : 0;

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
  PN_DEVICE auto* partials_of(int group) const {
    return spec.partials + ((image * Spec::kTiles + spec.block.y) * kGroups + group) * Spec::kChunks * Spec::kPartials;
  }

  /// Calls visit(pixel, values) for each of this thread's pixels.
  template <class Visit>
  PN_DEVICE void each(const Visit& visit) const {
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
    for (int group = threadIdx.x; group < kGroups; group += Spec::kThreads) visit(group);
  }

  /// Leaves each group's sum in `first`, and the squares of its distances from its mean in `second`. A thread sums
  /// distances from its own first values, so that a large mean cannot swallow the variance.
  PN_DEVICE void measure_chunk() const {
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
      fold<kGroups, Spec::kChunks>(shared.first, [&](int group, int chunk) { return partials_of(group)[2 * chunk]; });
    }
    fold<kGroups, Spec::kChunks>(shared.second, [&](int group, int chunk) {
      const auto partial = ::load<2>(partials_of(group) + 2 * chunk);
      if (!Spec::kCentred) return partial.at[1];
      const float count = pixels_of(chunk) * kGroup;
      const float shift = partial.at[0] * share_of(chunk) - mean_of(group);
      return fmaf(shift * shift, count, partial.at[1]);
    });
  }

  PN_DEVICE float mean_of(int group) const { return Spec::kCentred ? shared.first[group] * share() : 0; }
};

template <class Spec>
PN_DEVICE void reduce_pixels(const Spec& spec) {
  const PixelBlock<Spec> block{spec};
  float* const totals = block.shared.first;
  await_inputs<Spec>();
  if constexpr (Spec::kPhase == Phase::Join) {
    block.template fold<block.kTile, Spec::kChunks>(
        totals, [&](int channel, int chunk) { return block.partials_of(channel)[chunk]; });
  } else {
    Vec<float, Spec::kWidth> mine;
    for (float& total : mine.at) total = spec.identity();
    block.each([&](int, const auto& values) {
#pragma unroll
      for (int i = 0; i < Spec::kWidth; ++i) mine.at[i] = spec.combine(mine.at[i], values.at[i]);
    });
    block.gather(mine, totals);
  }
  block.each_group([&](int channel) {
    if constexpr (Spec::kPhase == Phase::Partial) {
      block.partials_of(channel)[spec.block.x] = totals[channel];
    } else {
      spec.finish(block.image, spec.block.y * Spec::kTile + channel, totals[channel]);
    }
  });
}

template <class Spec>
PN_DEVICE void normalize_pixels(const Spec& spec) {
  const PixelBlock<Spec> block{spec};
  await_inputs<Spec>();
  if constexpr (Spec::kPhase == Phase::Partial) {
    block.measure_chunk();
    block.each_group([&](int group) {
      store(block.partials_of(group) + 2 * spec.block.x,
            Vec<float, 2>{{Spec::kCentred ? block.shared.first[group] : 0, block.shared.second[group]}});
    });
  } else {
    const auto constants = spec.constants(block.image, block.vector);
    if constexpr (Spec::kPhase == Phase::Join) block.join_chunks();
    if constexpr (Spec::kPhase == Phase::Whole) block.measure_chunk();
    Vec<float, Spec::kWidth> means, factors;
#pragma unroll
    for (int i = 0; i < Spec::kWidth; ++i) {
      const int group = block.group_of(i);
      means.at[i] = block.mean_of(group);
      factors.at[i] = rsqrtf(block.shared.second[group] * block.share() + spec.epsilon());
    }
    block.each([&](int pixel, Vec<float, Spec::kWidth> values) {
#pragma unroll
      for (int i = 0; i < Spec::kWidth; ++i) values.at[i] = (values.at[i] - means.at[i]) * factors.at[i];
      spec.finish(block.image, pixel, block.vector, values, constants);
    });
  }
}
