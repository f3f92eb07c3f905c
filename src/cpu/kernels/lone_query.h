// Attention for one query, as in a decoder's step. A vector holds neighbouring features, where a panel of queries would
// leave all its lanes but one idle.
#pragma once

#include "cpu/kernels/lines.h"

namespace pn::cpu {
namespace {

/// A lane for each key from `first` on. Lanes past the last key repeat it.
PN_INLINE Floats scores_of_keys(const LoneQuery& job, int64_t first) {
  Floats sums[kLanes];
  PN_UNROLL for (int i = 0; i < kLanes; ++i) {
    const float* key = job.keys + smaller(first + i, job.count - 1) * job.key_stride;
    sums[i] = Floats{};
    for (int64_t at = 0; at < job.depth; at += kLanes) sums[i] += load(job.query + at) * load(key + at);
  }
  PN_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) {
    PN_UNROLL for (int i = 0; i < half; ++i) sums[i] =
        zip<0>(sums[i], sums[i + half]) + zip<1>(sums[i], sums[i + half]);
  }
  return sums[0];
}

template <int Vectors>
PN_INLINE void weigh_values(const LoneQuery& job, int64_t& feature) {
  for (; feature + Vectors * kLanes <= job.features; feature += Vectors * kLanes) {
    Floats sums[Vectors] = {};
    const float* value = job.values + feature;
    for (int64_t key = 0; key < job.count; ++key, value += job.value_stride) {
      PN_UNROLL for (int v = 0; v < Vectors; ++v) sums[v] += job.scores[key] * load(value + v * kLanes);
    }
    PN_UNROLL for (int v = 0; v < Vectors; ++v) store(job.out + feature + v * kLanes, sums[v]);
  }
}

void attend_alone(const LoneQuery& given) {
  const LoneQuery job = given;
  for_vectors(job.count, [&](int64_t first, int64_t count) PN_LAMBDA {
    // The values arrive meanwhile: two streams from memory are faster than one.
    const float* values = job.values + first * job.value_stride;
    for (int64_t at = 0; job.value_stride == job.features && at < count * job.features; at += 16)
      __builtin_prefetch(values + at, 0, 2);
    const Floats mask = job.mask ? load(job.mask + first, count) : Floats{};
    store(job.scores + first, scores_of_keys(job, first) * job.scale + mask, count);
  });
  softmax(job.scores, job.scores, job.count, false);
  int64_t feature = 0;
  weigh_values<8>(job, feature);
  weigh_values<4>(job, feature);
  weigh_values<2>(job, feature);
  weigh_values<1>(job, feature);
}

}  // namespace
}  // namespace pn::cpu
