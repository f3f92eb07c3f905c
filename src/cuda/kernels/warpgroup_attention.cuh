// softmax(scale q k' + mask) v on Hopper, for many queries. The grid is (query tiles, value slices, batch x heads).
// Each of kGroups warpgroups takes 64 queries through all chunks of keys, which they share. While one takes
// exponentials, the others on its multiprocessor keep the tensor cores busy.
//
// A matrix lies in shared memory as panels of at most 128 bytes a row. Copies fill in zeros beyond the tensor.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/running_softmax.cuh"
#include "kernels/tma.cuh"
#include "kernels/wgmma.cuh"

enum class Chunk { Unmasked, Masked, Last };

template <class Spec>
struct WarpgroupAttention {
  using T = typename Spec::Element;
  static constexpr int kChunk = Spec::kChunk;
  static constexpr int kMostChunks = Spec::KeyCount::kMost / kChunk + (Spec::KeyCount::kMost % kChunk != 0);
  static constexpr int kRows = 64 * Spec::kGroups;
  static constexpr int kKeyBytes = Spec::kKeyBytes, kKeyPanels = (2 * Spec::kDepth + kKeyBytes - 1) / kKeyBytes;
  static constexpr int kValueBytes = Spec::kValueBytes;
  static constexpr int kValuePanels = (2 * Spec::kSlice + kValueBytes - 1) / kValueBytes;

  struct Shared {
    u8 queries[kKeyPanels][kRows * kKeyBytes];
    u8 keys[Spec::kStages][kKeyPanels][kChunk * kKeyBytes];
    u8 values[Spec::kStages][kValuePanels][kChunk * kValueBytes];
    Barrier keys_full[Spec::kStages], values_full[Spec::kStages], free[Spec::kStages];
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes && kChunk * kKeyBytes % 1024 == 0);

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int warp = shuffle(threadIdx.x / 32, 0);  // Which tells the compiler that a warp's lanes agree.
  const int lane = threadIdx.x % 32;
  const int head = spec.block.z;
  const int tile = Spec::kSkips ? quot(spec.query_count() - 1, kRows) - spec.block.x
                                : spec.block.x;               // Late queries see the most keys.
  const int first_row = tile * kRows + warp * 16 + lane / 4;  // A lane's other row is eight further on.

  // A lane's numbers 4 i to 4 i + 3 are two columns of its first row, and the same two of its second.
  float sums[Spec::kSlice / 2] = {};
  float top[2] = {lowest<float>(), lowest<float>()}, total[2] = {};
  int unmasked = 0, chunks = quot(spec.key_count() + kChunk - 1, kChunk);  // Of this block.

  /// The queries arrive with the first keys.
  PN_DEVICE void copy_chunk(int chunk) const {
    const int stage = rest(chunk, Spec::kStages), first = chunk * kChunk;
    const int inner = rest(head, spec.by_heads()), outer = quot(head, spec.by_heads());
    Barrier* full = &shared.keys_full[stage];
    arrive_expecting(full, sizeof(shared.keys[0]) + (chunk == 0 ? sizeof(shared.queries) : 0));
#pragma unroll
    for (int panel = 0; panel < kKeyPanels; ++panel) {
      const int column = panel * kKeyBytes / 2;
      if (chunk == 0) copy_box(shared.queries[panel], *spec.queries, column, tile * kRows, inner, outer, full);
      copy_box(shared.keys[stage][panel], *spec.keys, column, first, quot(inner, Spec::kSharingHeads), outer, full);
    }
    full = &shared.values_full[stage];
    arrive_expecting(full, sizeof(shared.values[0]));
#pragma unroll
    for (int panel = 0; panel < kValuePanels; ++panel) {
      const int column = spec.block.y * Spec::kSlice + panel * kValueBytes / 2;
      copy_box(shared.values[stage][panel], *spec.values, column, first, quot(inner, Spec::kSharingHeads), outer, full);
    }
  }

  PN_DEVICE void count_chunks() {
    int zeros = spec.key_count(), needed = 1;
#pragma unroll
    for (int group = 0; group < Spec::kGroups; ++group) {
      const Vec<int, 2> reach = spec.reach(head, min(tile * Spec::kGroups + group, (spec.query_count() - 1) / 64));
      zeros = min(zeros, reach.at[0]), needed = max(needed, reach.at[1]);
    }
    chunks = shuffle(quot(min(needed, spec.key_count()) + kChunk - 1, kChunk), 0);
    unmasked = shuffle(min(quot(max(zeros, 0), kChunk), chunks - 1), 0);
  }

  PN_DEVICE void start() {
    if (warp == 0 && elect_one()) {
      spec.prepare_maps();
      for (int stage = 0; stage < Spec::kStages; ++stage) {
        set_up_barrier(&shared.keys_full[stage], 1, spec.block.is_repeat);
        set_up_barrier(&shared.values_full[stage], 1, spec.block.is_repeat);
        set_up_barrier(&shared.free[stage], 4 * Spec::kGroups, spec.block.is_repeat);
      }
    }
    publish_barriers();
    sync_block();
    await_inputs<Spec>();
    if (warp == 0 && elect_one()) copy_chunk(0);
    if constexpr (Spec::kSkips) count_chunks();
    if (warp == 0 && elect_one()) {
      for (int chunk = 1; chunk < min(Spec::kStages, chunks); ++chunk) copy_chunk(chunk);
    }
  }

  /// Into the stage of the chunk before this one, once every warp has left it.
  PN_DEVICE void refill(int chunk) const {
    if (kMostChunks == Spec::kStages || warp != 0 || chunk == 0 || chunk - 1 + Spec::kStages >= chunks) return;
    wait_for_phase(&shared.free[rest(chunk - 1, Spec::kStages)], quot(chunk - 1, Spec::kStages) % 2);
    if (elect_one()) copy_chunk(chunk - 1 + Spec::kStages);
  }

  template <int kCount>
  static PN_DEVICE void finish_products(float (&results)[kCount]) {
    commit_products();
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < kCount; ++i) pin(results[i]);
  }

  PN_DEVICE void multiply_keys(float (&scores)[kChunk / 2], int stage) const {
    const u64 a = matrix_descriptor<kKeyBytes>(shared.queries[0] + quot(warp, 4) * 64 * kKeyBytes);
    const u64 b = matrix_descriptor<kKeyBytes>(shared.keys[stage]);
    begin_products();
#pragma unroll
    for (int at = 0; at < 2 * Spec::kDepth; at += 32) {
      const int panel = at / kKeyBytes * kKeyBytes, within = at % kKeyBytes;
      multiply_async<T>(scores, moved_on(a, panel * kRows + within), moved_on(b, panel * kChunk + within), at > 0);
    }
    finish_products(scores);
  }

  template <Chunk kKind>
  PN_DEVICE void apply_mask(float (&scores)[kChunk / 2], int chunk) const {
    constexpr bool kRagged = kKind == Chunk::Last && Spec::KeyCount::kFactor % kChunk != 0;
#pragma unroll
    for (int i = 0; i < kChunk / 2; i += Spec::kMaskRun) {
      const int key = chunk * kChunk + i / 4 * 8 + lane % 4 * 2 + i % 2;
      const int row = min(first_row + i / 2 % 2 * 8, spec.query_count() - 1);
      const int run = quot(kRagged ? min(key, spec.key_count() - 1) : key, Spec::kMaskRun);
      const auto mask = kKind == Chunk::Unmasked ? Vec<float, Spec::kMaskRun>{} : spec.mask(head, row, run);
#pragma unroll
      for (int j = 0; j < Spec::kMaskRun; ++j) {
        if (Spec::kScalesFirst) scores[i + j] = fmaf(scores[i + j], spec.scale(), mask.at[j]);
        if (kRagged && key >= spec.key_count()) scores[i + j] = lowest<float>();
      }
    }
  }

  /// Turns scores into weights relative to the largest so far, and brings the earlier sums in line.
  PN_DEVICE void weigh(float (&scores)[kChunk / 2]) {
    const float factor = Spec::kScalesFirst ? kLog2OfE : spec.scale() * kLog2OfE;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float even = top[half], odd = top[half];
#pragma unroll
      for (int i = half * 2; i < kChunk / 2; i += 4) even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
      float largest = fmaxf(even, odd);
      largest = fmaxf(largest, from_lane_xor(largest, 1));
      largest = fmaxf(largest, from_lane_xor(largest, 2));
      const float base = largest == lowest<float>() ? 0 : largest;
      if (kMostChunks > 1) {
        const float shrink = fast_exp2((top[half] - base) * factor);
        total[half] *= shrink;
#pragma unroll
        for (int i = half * 2; i < Spec::kSlice / 2; i += 4) sums[i] *= shrink, sums[i + 1] *= shrink;
      }
      top[half] = largest;
#pragma unroll
      for (int i = 0; i < kChunk / 4; ++i) {
        float& score = scores[i / 2 * 4 + half * 2 + i % 2];
        score = fast_exp2((score - base) * factor);
        total[half] += score;
      }
    }
  }

  template <Chunk kKind>
  PN_DEVICE void take_chunk(int chunk) {
    const int stage = rest(chunk, Spec::kStages), parity = quot(chunk, Spec::kStages) % 2;
    float scores[kChunk / 2];
    wait_for_phase(&shared.keys_full[stage], parity);
    multiply_keys(scores, stage);
    refill(chunk);
    apply_mask<kKind>(scores, chunk);
    weigh(scores);
    u32 weights[kChunk / 16][4];
#pragma unroll
    for (int i = 0; i < kChunk / 4; ++i) pin(weights[i / 4][i % 4] = pack_pair<T>(scores[2 * i], scores[2 * i + 1]));
#pragma unroll
    for (int i = 0; i < Spec::kSlice / 2; ++i) pin(sums[i]);

    const u64 b = matrix_descriptor<kValueBytes, 8 * kValueBytes, kChunk * kValueBytes>(shared.values[stage]);
    wait_for_phase(&shared.values_full[stage], parity);
    begin_products();
#pragma unroll
    for (int i = 0; i < kChunk / 16; ++i) multiply_held<T>(sums, weights[i], moved_on(b, i * 16 * kValueBytes));
    finish_products(sums);
    if (kMostChunks > Spec::kStages && kKind != Chunk::Last && lane == 0) arrive(&shared.free[stage]);
  }

  /// Neighbouring lanes trade pairs, so that each stores four columns and a quad fills a sector.
  PN_DEVICE void finish() {
    const bool odd = lane % 2 != 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      total[half] += from_lane_xor(total[half], 1);
      const float share = fast_reciprocal(total[half] + from_lane_xor(total[half], 2));
      const int row = first_row + half * 8;
#pragma unroll
      for (int i = half * 2; i < Spec::kSlice / 2; i += 8) {
        Vec<float, 4> result;
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const float traded = from_lane_xor(odd ? sums[i + j] : sums[i + 4 + j], 1);
          result.at[j] = (odd ? traded : sums[i + j]) * share;
          result.at[2 + j] = (odd ? sums[i + 4 + j] : traded) * share;
        }
        const int vector = spec.block.y * (Spec::kSlice / 4) + i / 8 * 4 + odd * 2 + lane % 4 / 2;
        if (row < spec.query_count()) spec.finish(head, row, vector, result);
      }
    }
  }
};

template <class Spec>
PN_DEVICE void warpgroup_attention(const Spec& spec) {
  WarpgroupAttention<Spec> block{spec};
  block.start();
  int chunk = 0;
#pragma unroll 1
  for (; Spec::kSkips && chunk < block.unmasked; ++chunk) block.template take_chunk<Chunk::Unmasked>(chunk);
#pragma unroll 1
  for (; chunk < block.chunks - 1; ++chunk) block.template take_chunk<Chunk::Masked>(chunk);
  block.template take_chunk<Chunk::Last>(block.chunks - 1);
  block.finish();
}
