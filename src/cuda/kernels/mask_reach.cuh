// Looks over an attention mask once for all the heads and layers that use it. For each 64 queries it finds how many
// keys at the start have a mask of zero, and from which key on all are hidden. The grid is (query tiles, masks).
#pragma once

#include "kernels/launch.cuh"

template <class Spec>
PN_DEVICE void mask_reach(const Spec& spec) {
  // Beside a key whose mask is above kSeen, one below kHidden has a weight of exactly zero.
  constexpr float kHidden = -1e30F, kSeen = -1e20F;
  constexpr int kWarps = Spec::kThreads / 32;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  u32 masked = 0, needed = 0;  // Keys, counted from the end and from the start.
  await_inputs<Spec>();
  for (int row = spec.block.x * 64 + warp; row < min(int(spec.block.x) * 64 + 64, spec.rows()); row += kWarps) {
    bool sees_any = false;
#pragma unroll 8
    for (int key = lane; key < spec.keys(); key += 32) {
      const float mask = spec.mask(spec.block.y, row, key);
      if (mask != 0) masked = max(int(masked), spec.keys() - key);
      if (!(mask <= kHidden)) needed = max(int(needed), key + 1);
      sees_any |= mask > kSeen;
    }
    if (ballot(sees_any) == 0) needed = spec.keys();
  }
  auto* const of_warps = reinterpret_cast<Vec<u32, 2>*>(shared_memory());
  const Vec<u32, 2> mine{{warp_max(masked), warp_max(needed)}};
  if (lane == 0) of_warps[warp] = mine;
  sync_block();
  if (warp != 0) return;
  const Vec<u32, 2> all = of_warps[lane % kWarps];
  const Vec<int, 2> reach{{spec.keys() - int(warp_max(all.at[0])), int(warp_max(all.at[1]))}};
  if (lane == 0) store(spec.reaches + 2 * (spec.block.y * spec.tiles() + spec.block.x), reach);
}
