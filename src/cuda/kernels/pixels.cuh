// Global poolings, and instance and group norms.
#pragma once

#include "kernels/pixel_block.cuh"

template <class Spec>
PN_DEVICE void reduce_pixels(const Spec& spec) {
  PixelBlock<Spec> block{spec};
  block.expect_partials();
  if constexpr (Spec::kPhase == Phase::Cluster) share_barriers<true>();
  await_inputs(spec);
  block.reduce();
  if constexpr (Spec::kPhase != Phase::Partial) {
    if (spec.block.x > 0) return;
    block.each_group(
        [&](int channel) { spec.finish(block.image, block.first_channel + channel, block.shared.first[channel]); });
  }
}

template <class Spec>
PN_DEVICE void normalize_pixels(const Spec& spec) {
  PixelBlock<Spec> block{spec};
  const auto moments = [&](int group) {
    return Vec<float, 2>{{Spec::kCentred ? block.shared.first[group] : 0, block.shared.second[group]}};
  };
  block.expect_partials();
  if constexpr (Spec::kPhase == Phase::Cluster) share_barriers<true>();
  await_inputs(spec);
  if constexpr (Spec::kPhase == Phase::Partial) {
    block.measure_chunk();
    block.publish(moments);
  } else {
    const auto constants = spec.constants(block.image, block.vector);
    if constexpr (Spec::kPhase != Phase::Join) block.measure_chunk();
    if constexpr (Spec::kPhase == Phase::Cluster) block.publish(moments);
    if constexpr (Spec::kPhase != Phase::Whole) block.join_chunks();
    Vec<float, Spec::kWidth> means, factors;
#pragma unroll
    for (int i = 0; i < Spec::kWidth; ++i) {
      const int group = block.group_of(i);
      means.at[i] = block.mean_of(group);
      factors.at[i] = rsqrtf(block.shared.second[group] * block.share() + spec.epsilon());
    }
    block.template each<Spec::kPhase != Phase::Join>([&](int pixel, Vec<float, Spec::kWidth> values) {
#pragma unroll
      for (int i = 0; i < Spec::kWidth; ++i) values.at[i] = (values.at[i] - means.at[i]) * factors.at[i];
      spec.finish(block.image, pixel, block.vector, values, constants);
    });
  }
}
