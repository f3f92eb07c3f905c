// Several max poolings of stride 1 over one small image, each of the input or of an earlier result. A block holds the
// whole image for a few channels, and pools rows and then columns.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"

/// Reads plane kFrom, where 0 is the input, and writes plane kTo.
template <int kFrom, int kTo, int kTapsY, int kTapsX, int kPadY, int kPadX>
struct Pooling {};

template <class Spec>
struct Pyramid {
  using Floats = Vec<float, Spec::kChannels>;
  /// Floats, or with kHalves pairs of halves.
  using Values = Vec<u32, Spec::kChannels / (Spec::kHalves ? 2 : 1)>;
  static constexpr int kMostPixels = Spec::Height::kMost * Spec::Width::kMost;

  /// Plane -1 holds the result of the pass over rows.
  static PN_DEVICE Values* plane(int number) {
    return reinterpret_cast<Values*>(shared_memory()) + (number + 1) * kMostPixels;
  }

  static PN_DEVICE Values pack(const Floats& floats) {
    Values values;
    if constexpr (Spec::kHalves) store(reinterpret_cast<f16*>(&values), floats);
    if constexpr (!Spec::kHalves) memcpy(&values, &floats, sizeof values);
    return values;
  }

  static PN_DEVICE Floats unpack(const Values& values) {
    Floats floats;
#pragma unroll
    for (int i = 0; i < Spec::kChannels; ++i) {
      floats.at[i] = Spec::kHalves ? half_to_float(values.at[i / 2] >> i % 2 * 16) : __uint_as_float(values.at[i]);
    }
    return floats;
  }

  static PN_DEVICE u32 larger(u32 a, u32 b) {
    return Spec::kHalves ? max_halves(a, b) : __float_as_uint(fn::max(__uint_as_float(a), __uint_as_float(b)));
  }

  /// Taps outside the image repeat its edge, which leaves a maximum as it is.
  template <int kTaps>
  static PN_DEVICE Values largest(const Values* line, int first, int extent, int stride) {
    Values best = line[clamp_index(first, extent) * stride];
#pragma unroll
    for (int tap = 1; tap < kTaps; ++tap) {
      const Values next = line[clamp_index(first + tap, extent) * stride];
#pragma unroll
      for (int i = 0; i < sizeof(Values) / 4; ++i) best.at[i] = larger(best.at[i], next.at[i]);
    }
    return best;
  }

  template <int kFrom, int kTo, int kTapsY, int kTapsX, int kPadY, int kPadX>
  static PN_DEVICE void run(const Spec& spec, Pooling<kFrom, kTo, kTapsY, kTapsX, kPadY, kPadX> pooling) {
    sync_block();
    for (int pixel = threadIdx.x; pixel < spec.height() * spec.width(); pixel += Spec::kThreads) {
      const int x = rest(pixel, spec.by_width());
      plane(-1)[pixel] = largest<kTapsX>(plane(kFrom) + pixel - x, x - kPadX, spec.width(), 1);
    }
    sync_block();
    for (int pixel = threadIdx.x; pixel < spec.height() * spec.width(); pixel += Spec::kThreads) {
      const int y = quot(pixel, spec.by_width());
      const Values best = largest<kTapsY>(plane(-1) + pixel - y * spec.width(), y - kPadY, spec.height(), spec.width());
      plane(kTo)[pixel] = best;
      spec.store(pooling, spec.block.x, pixel, unpack(best));
    }
  }
};

template <class Spec>
PN_DEVICE void pool_pyramid(const Spec& spec) {
  await_inputs(spec);
  for (int pixel = threadIdx.x; pixel < spec.height() * spec.width(); pixel += Spec::kThreads) {
    Pyramid<Spec>::plane(0)[pixel] = Pyramid<Spec>::pack(spec.load(spec.block.x, pixel));
  }
  spec.template run_all<Pyramid<Spec>>();
}
