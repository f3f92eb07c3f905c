// Greedy non-maximum suppression, a block for each image. The boxes go in groups of 32: one warp settles a group, and
// then all threads strike out the later boxes that its survivors overlap.
#pragma once

#include "kernels/launch.cuh"

struct Box {
  float x1, y1, x2, y2;
  i64 label;
};

PN_DEVICE bool overlaps(const Box& a, const Box& b, float limit) {
  const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1);
  const float height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
  const float common = fmaxf(width, 0.0F) * fmaxf(height, 0.0F);
  const float both = (a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - common;
  return a.label == b.label && common > 0 && common / both > limit;
}

template <class Spec>
PN_DEVICE void suppress(const Spec& spec) {
  const int count = spec.count();
  const int groups = (count + 31) / 32;
  constexpr int kWarps = Spec::kThreads / 32;
  Box* group = reinterpret_cast<Box*>(shared_memory());
  u32* rivals = reinterpret_cast<u32*>(group + 32);  // For each box of the group, the earlier ones that overlap it.
  u32* alive = rivals + 32;
  const int image = spec.block.x;
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const auto box_at = [&](int position) { return spec.box(image, position < count ? position : 0); };
  for (int i = threadIdx.x; i < groups; i += Spec::kThreads) {
    alive[i] = i < count / 32 ? ~0U : (1U << count % 32) - 1;
  }
  await_inputs(spec);

  for (int first = 0; first < groups; ++first) {
    if (warp == 0) group[lane] = box_at(first * 32 + lane);
    sync_block();
    for (int i = warp; i < 32; i += kWarps) {
      const u32 mask = ballot(lane < i && overlaps(group[lane], group[i], spec.limit()));
      if (lane == 0) rivals[i] = mask;
    }
    sync_block();
    // Each pass settles at least one more box, and usually all.
    const u32 entered = alive[first];
    u32 kept = entered;
    for (u32 before = ~kept; kept != before;) {
      before = kept;
      kept = entered & ballot((rivals[lane] & before) == 0);
    }
    if (warp == 0 && first * 32 + lane < count) spec.finish(image, first * 32 + lane, (kept >> lane & 1) != 0);
    for (int later = first + 1 + warp; later < groups && kept != 0; later += kWarps) {
      const Box box = box_at(later * 32 + lane);
      bool struck = false;
#pragma unroll 8
      for (int i = 0; i < 32; ++i) struck |= (kept >> i & 1) != 0 && overlaps(group[i], box, spec.limit());
      const u32 mask = ballot(struck);
      if (lane == 0) alive[later] &= ~mask;
    }
    sync_block();
  }
}
