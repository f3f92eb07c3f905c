// Attention of any type and head size, a warp for each query. Each lane scores one key of 32, and keeps its share of
// the output's elements.
#pragma once

#include "kernels/rows.cuh"

template <class Spec>
PN_DEVICE void attention_plain(const Spec& spec) {
  using T = typename Spec::Element;
  constexpr int kShare = (Spec::ValueSize::kMost + i64{31}) / 32;
  const int lane = threadIdx.x % 32;
  const int query = spec.block.x * (Spec::kThreads / 32) + threadIdx.x / 32;
  T* weights = reinterpret_cast<T*>(shared_memory()) + threadIdx.x - lane;
  await_inputs(spec);
  if (query >= spec.queries()) return;

  T peak = lowest<T>();
  T total = 0;
  T sums[kShare] = {};
  for (int first = 0; first < spec.keys(); first += 32) {
    T score = lowest<T>();
    if (first + lane < spec.keys()) {
      T product = 0;
      for (int i = 0; i < spec.key_size(); ++i) product += spec.term(query, first + lane, i);
      score = spec.score(query, first + lane, product);
    }
    T new_peak = fn::max(peak, score);
    for (int mask = 16; mask > 0; mask /= 2) new_peak = fn::max(new_peak, shuffle_any_xor(new_peak, mask));
    const T base = new_peak == lowest<T>() ? T{} : new_peak;  // Every key so far may be masked out.
    const T fade = fn::exp(peak - base);
    peak = new_peak;
    weights[lane] = fn::exp(score - base);
    sync_warp();
    total *= fade;
    for (T& sum : sums) sum *= fade;
    for (int key = first; key < first + 32 && key < spec.keys(); ++key) {
      total += weights[key - first];
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        if (i * 32 + lane < spec.value_size()) sums[i] += weights[key - first] * spec.value(query, key, i * 32 + lane);
      }
    }
    sync_warp();
  }
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
    if (i * 32 + lane < spec.value_size()) spec.finish(query, i * 32 + lane, spec.keys() == 0 ? T{} : sums[i] / total);
  }
}
