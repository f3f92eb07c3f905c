// Looks over an attention mask once for all the heads and layers that use it. The grid is (query tiles, masks).
#pragma once

#include "kernels/launch.cuh"

/// Keys from `first` to before `end`.
struct alignas(8) KeyRange {
  int first, end;

  PN_DEVICE KeyRange joined(KeyRange other) const { return {min(first, other.first), max(end, other.end)}; }
  PN_DEVICE KeyRange shared_with(KeyRange other) const { return {max(first, other.first), min(end, other.end)}; }
};

/// What the mask does to 64 queries. cuda/tactics/mask_reach.cpp finds the same of a constant one.
struct MaskReach {
  KeyRange needed;    // It hides the others from them all.
  KeyRange clear;     // It adds zero to these for them all.
  int is_plain;       // Whether for each query it adds zero to one range of keys, and hides the rest.
  KeyRange rows[64];  // Those ranges.
};

PN_DEVICE int warp_min(int value) { return ~warp_max(~u32(value)); }

template <class Spec>
PN_DEVICE void mask_reach(const Spec& spec) {
  // Beside a key whose mask is above kSeen, one below kHidden has a weight of exactly zero.
  constexpr float kHidden = -1e30F, kSeen = -1e20F;
  constexpr int kWarps = Spec::kThreads / 32;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const KeyRange none{spec.keys(), 0}, all{0, spec.keys()};
  const auto joined_in_warp = [](KeyRange own) { return KeyRange{warp_min(own.first), int(warp_max(own.end))}; };
  MaskReach& reach = reinterpret_cast<MaskReach*>(spec.reaches)[spec.block.y * spec.tiles() + spec.block.x];
  struct Summary {
    KeyRange needed, clear;
    bool is_plain;
  } mine{none, all, true};
  await_inputs(spec);
  for (int row = spec.block.x * 64 + warp; row < min(int(spec.block.x) * 64 + 64, spec.rows()); row += kWarps) {
    KeyRange shown = none, zero = none;
    u32 zeros = 0;
    bool sees_any = false;
#pragma unroll 8
    for (int key = lane; key < spec.keys(); key += 32) {
      const float mask = spec.mask(spec.block.y, row, key);
      if (mask == 0) zero = zero.joined({key, key + 1}), ++zeros;
      if (!(mask <= kHidden)) shown = shown.joined({key, key + 1});
      sees_any |= mask > kSeen;
    }
    zero = joined_in_warp(zero);
    shown = ballot(sees_any) == 0 ? all : joined_in_warp(shown);
    if (int(warp_sum(zeros)) != zero.end - zero.first) zero = none;
    if (lane == 0) reach.rows[row % 64] = zero;
    mine = {mine.needed.joined(shown), mine.clear.shared_with(zero),
            mine.is_plain && zero.first == shown.first && zero.end == shown.end};
  }
  auto* const of_warps = reinterpret_cast<Summary*>(shared_memory());
  if (lane == 0) of_warps[warp] = mine;
  sync_block();
  if (warp != 0) return;
  mine = of_warps[lane % kWarps];
  mine = {joined_in_warp(mine.needed),
          {int(warp_max(mine.clear.first)), warp_min(mine.clear.end)},
          ballot(!mine.is_plain) == 0};
  if (lane == 0) reach.needed = mine.needed, reach.clear = mine.clear, reach.is_plain = mine.is_plain;
}
