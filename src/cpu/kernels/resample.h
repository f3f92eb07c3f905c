// Weighted sums of a few rows: a smooth Resize along one axis.
#pragma once

#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

template <int Taps>
void resample_taps(const ResampledRows& given) {
  const ResampledRows job = given;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* sources[Taps];
    Floats weights[Taps];
    PN_UNROLL for (int tap = 0; tap < Taps; ++tap) {
      sources[tap] = job.source + row * job.source_stride + job.offsets[tap][row * job.position_stride];
      weights[tap] = splat(job.weights[tap][row * job.position_stride]);
    }
    float* const out = job.out + row * job.out_stride;
    const auto blend = [&](int64_t at, int64_t count) PN_LAMBDA {
      Floats sum = weights[0] * load(sources[0] + at, count);
      PN_UNROLL for (int tap = 1; tap < Taps; ++tap) sum += weights[tap] * load(sources[tap] + at, count);
      store(out + at, sum, count);
    };
    if (job.columns < kLanes) blend(0, job.columns);
    // The last vector overlaps the one before it.
    for (int64_t at = 0; at < job.columns && job.columns >= kLanes; at += kLanes)
      blend(smaller(at, job.columns - kLanes), kLanes);
  }
}

void resample(const ResampledRows& job) {
  job.taps == 2 ? resample_taps<2>(job) : job.taps == 3 ? resample_taps<3>(job) : resample_taps<4>(job);
}

}  // namespace
}  // namespace pn::cpu
