// Squeeze and excitation: a global pooling, two small layers that make a gate for each channel, and with kApplies the
// map that gates the image. One cluster takes an image. Each block multiplies by the weights of its own channels, which
// arrive while the kernel before it still runs, and the blocks add up the first layer's sums.
#pragma once

#include "kernels/pixel_block.cuh"

/// A layer's part of a block's constants: a row of weights for each output, then the outputs' scales and biases.
template <class Weight, int kInputs, int kOutputs>
struct SmallLayer {
  static constexpr int kVectors = (kInputs + 7) / 8;
  Weight weights[kOutputs][(kVectors | 1) * 8];  // An odd number of vectors spreads the rows over the banks.
  alignas(16) float scales[(kOutputs + 3) / 4 * 4], biases[(kOutputs + 3) / 4 * 4];

  PN_DEVICE float result(int output, float sum) const { return fmaf(sum, scales[output], biases[output]); }

  /// Calls take(output, sum) in one thread for each output. The whole block calls it.
  template <class Block, int kThreads, class Take>
  PN_DEVICE void multiply(const float* inputs, const Take& take) const {
    constexpr int kTeam = Block::team_for(kOutputs, kVectors);
    const int member = rest(threadIdx.x, kTeam);
#pragma unroll 2
    for (int first = 0; first + quot(threadIdx.x / 32 * 32, kTeam) < kOutputs; first += kThreads / kTeam) {
      const int output = first + quot(threadIdx.x, kTeam);
      float sums[2] = {};
#pragma unroll(kVectors <= 8 * kTeam ? 8 : 4)
      for (int start = 0; start < kVectors; start += kTeam) {
        const int i = start + member;
        if (i >= kVectors) break;
        const auto row = load<8>(weights[min(output, kOutputs - 1)] + 8 * i), values = load<8>(inputs + 8 * i);
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[j % 2] = fmaf(row.at[j], values.at[j], sums[j % 2]);
      }
      float sum = sums[0] + sums[1];
#pragma unroll
      for (int mask = kTeam / 2; mask > 0; mask /= 2) sum += __uint_as_float(shuffle_xor(__float_as_uint(sum), mask));
      if (output < kOutputs && member == 0) take(output, sum);
    }
  }
};

template <class Spec>
PN_DEVICE void squeeze(const Spec& spec) {
  using Block = PixelBlock<Spec>;
  constexpr int kPadded = (Spec::kHidden + 7) / 8 * 8;
  struct Constants {
    SmallLayer<typename Spec::FirstWeight, Spec::kTile, Spec::kHidden> first;
    SmallLayer<typename Spec::SecondWeight, Spec::kHidden, Spec::kTile> second;
  };
  struct Shared {
    typename Block::Shared block;
    Constants constants;
    float sums[Spec::kTiles][kPadded], hidden[kPadded];
    Barrier sums_full;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes && sizeof(Constants) == Spec::kConstantBytes);
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const auto& first = shared.constants.first;
  const auto& second = shared.constants.second;
  Block block{spec};
  float* const channels = block.shared.first;

#pragma unroll 2
  for (int at = threadIdx.x * 16; at < Spec::kConstantBytes; at += Spec::kThreads * 16)
    copy_async(reinterpret_cast<u8*>(&shared.constants) + at,
               spec.constants + spec.block.y * Spec::kConstantBytes + at);
  commit_copies();
  block.expect_partials();
  if constexpr (Spec::kTiles > 1) {
    if (threadIdx.x == 0) expect_bytes(&shared.sums_full, 4 * Spec::kTiles * Spec::kHidden, spec.block.is_repeat);
  }
  if constexpr (Spec::kChunks * Spec::kTiles > 1) share_barriers<true>();
  await_inputs(spec);

  block.reduce();
  block.each_group([&](int i) { channels[i] = spec.pooled(block.image, block.first_channel + i, channels[i]); });
  wait_for_copies<0>();
  sync_block();

  first.template multiply<Block, Spec::kThreads>(channels, [&](int output, float sum) {
    float* const to = &shared.sums[spec.block.y][output];
    if constexpr (Spec::kTiles == 1) *to = sum;
    if constexpr (Spec::kTiles > 1) {
#pragma unroll
      for (int tile = 0; tile < Spec::kTiles; ++tile)
        send_to_block(to, tile * Spec::kChunks + spec.block.x, bits_of(Vec<float, 1>{{sum}}), &shared.sums_full);
    }
  });
  if constexpr (Spec::kTiles > 1) wait_for_phase(&shared.sums_full, 0);
  if constexpr (Spec::kTiles == 1) sync_block();
#pragma unroll
  for (int start = 0; start < kPadded; start += Spec::kThreads) {
    const int output = start + threadIdx.x;
    if (output >= kPadded) break;
    float sum = 0;
#pragma unroll
    for (int tile = 0; tile < Spec::kTiles; ++tile) sum += shared.sums[tile][output];
    shared.hidden[output] = output < Spec::kHidden ? spec.hidden(block.image, output, first.result(output, sum)) : 0;
  }
  sync_block();

  second.template multiply<Block, Spec::kThreads>(shared.hidden, [&](int i, float sum) {
    if constexpr (Spec::kApplies) {
      channels[i] = spec.gate(block.image, block.first_channel + i, second.result(i, sum));
    } else if (spec.block.x == 0) {
      spec.gate(block.image, block.first_channel + i, second.result(i, sum));
    }
  });
  if constexpr (Spec::kApplies) {
    sync_block();
    const auto gates = load<Spec::kWidth>(channels + block.lane * Spec::kWidth);
    block.template each<true>(
        [&](int pixel, const auto& values) { spec.finish(block.image, pixel, block.vector, values, gates); });
  }
}
