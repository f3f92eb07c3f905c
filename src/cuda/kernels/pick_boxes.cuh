// Non-maximum suppression of unsorted boxes, a block for each class of each image. It lists the boxes whose score is
// high enough; then each round picks the best that is left, and strikes out those that overlap it.
#pragma once

#include "kernels/suppress.cuh"
#include "kernels/top_k.cuh"

template <class Spec>
PN_DEVICE void pick_boxes(const Spec& spec) {
  using Entry = Vec<u32, 2>;  // A sort key, which is 0 once the box is out, and the position's complement.
  constexpr int kWarps = Spec::kThreads / 32;
  const int row = spec.block.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  auto* const of_warps = reinterpret_cast<Entry*>(shared_memory());
  u32* const listed = reinterpret_cast<u32*>(of_warps + kWarps);
  auto* const entries = reinterpret_cast<Entry*>(spec.entries) + row * spec.boxes();
  const auto best_in_warp = [](Entry mine) {
    const u32 key = warp_max(mine.at[0]);
    return Entry{{key, warp_max(mine.at[0] == key ? mine.at[1] : 0)}};
  };
  if (threadIdx.x == 0) *listed = 0;
  sync_block();
  await_inputs(spec);
  const float least_score = spec.least_score(), most_overlap = spec.most_overlap();
  for (int position = threadIdx.x; position < spec.boxes(); position += Spec::kThreads) {
    const float score = spec.score(row, position);
    if (score > least_score) entries[atomic_add(listed, 1)] = {{sort_key(score, true), ~static_cast<u32>(position)}};
  }
  sync_block();

  int picked = 0;
  for (Entry last{}; picked < spec.limit(); ++picked) {
    const Box winner = picked > 0 ? spec.box(row, ~last.at[1]) : Box{};
    Entry best{};
    for (u32 i = threadIdx.x; i < *listed; i += Spec::kThreads) {
      const Entry entry = entries[i];
      if (entry.at[0] == 0) continue;
      if (picked > 0 && (entry.at[1] == last.at[1] || overlaps(winner, spec.box(row, ~entry.at[1]), most_overlap))) {
        entries[i].at[0] = 0;
      } else if (entry.at[0] > best.at[0] || (entry.at[0] == best.at[0] && entry.at[1] > best.at[1])) {
        best = entry;
      }
    }
    best = best_in_warp(best);
    if (lane == 0) of_warps[warp] = best;
    sync_block();
    last = best_in_warp(of_warps[lane % kWarps]);
    sync_block();
    if (last.at[0] == 0) break;
    if (threadIdx.x == 0) spec.put(row, picked, ~last.at[1]);
  }
  for (int place = picked + threadIdx.x; place < spec.limit(); place += Spec::kThreads) spec.put(row, place, -1);
}
