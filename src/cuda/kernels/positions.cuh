// The positions of a mask's true elements, in order. One block goes along the mask, a run of it for each warp.
#pragma once

#include "kernels/launch.cuh"

template <class Spec>
PN_DEVICE void positions(const Spec& spec) {
  constexpr int kWarps = Spec::kThreads / 32, kRun = 8;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  u32* const of_warps = reinterpret_cast<u32*>(shared_memory());
  await_inputs(spec);
  int found = 0;
  for (int start = 0; start < spec.length(); start += min(kRun * Spec::kThreads, spec.length() - start)) {
    const int left = spec.length() - start, first = warp * kRun * 32 + lane;
    u32 masks[kRun], count = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      masks[i] = ballot(spec.is_true(start + min(first + i * 32, left - 1)) && first + i * 32 < left);
      count += __popc(masks[i]);
    }
    if (lane == 0) of_warps[warp] = count;
    sync_block();
    const u32 of_other = lane < kWarps ? of_warps[lane] : 0;
    int place = found + warp_sum(lane < warp ? of_other : 0);
    found += warp_sum(of_other);
#pragma unroll
    for (int i = 0; i < kRun; place += __popc(masks[i++])) {
      if (masks[i] >> lane & 1) spec.put(place + __popc(masks[i] & ((1U << lane) - 1)), start + first + i * 32);
    }
    sync_block();
  }
  for (int place = found + threadIdx.x; place < spec.length(); place += Spec::kThreads) spec.put(place, 0);
  if (threadIdx.x == 0) spec.finish(found);
}
