// softmax(scale q k' + mask) v on Hopper, for many queries, as a pipeline (pipeline.cuh). One warp copies queries and
// keys, and another values. Blocks take the tiles of queries in turn, and each warpgroup takes 64 of a tile's queries
// through the chunks of keys that its mask leaves. It multiplies one chunk's values and the next one's keys together,
// and takes that one's exponentials while the tensor cores are busy.
//
// A matrix lies in shared memory as panels of at most 128 bytes a row. Copies fill in zeros beyond the tensor.
#pragma once

#include "kernels/mask_reach.cuh"
#include "kernels/moments.cuh"
#include "kernels/pipeline.cuh"
#include "kernels/running_softmax.cuh"

template <class Spec>
struct WarpgroupAttention {
  using T = typename Spec::Element;
  static constexpr int kChunk = Spec::kChunk, kGroups = Spec::kWarpgroups, kRows = 64 * kGroups;
  static constexpr bool kOneChunk = Spec::KeyCount::kMost <= kChunk;
  static constexpr int kKeyBytes = Spec::kKeyBytes, kKeyPanels = (2 * Spec::kDepth + kKeyBytes - 1) / kKeyBytes;
  static constexpr int kValueBytes = Spec::kValueBytes;
  static constexpr int kValuePanels = (2 * Spec::kSlice + kValueBytes - 1) / kValueBytes;

  struct Shared {
    u8 queries[Spec::kQueryStages][kKeyPanels][kRows * kKeyBytes];
    u8 keys[Spec::kStages][kKeyPanels][kChunk * kKeyBytes];
    u8 values[Spec::kStages][kValuePanels][kChunk * kValueBytes];
    Pipe<Spec::kQueryStages> query_pipe;
    Pipe<Spec::kStages> key_pipe, value_pipe;
    Turns<Spec::kTakesTurns ? kGroups : 1> turns;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes && kChunk * kKeyBytes % 1024 == 0);

  struct Job {
    int head, tile, slice;
    int first_key, chunks;
  };

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int warp = warp_in_block(), group = quot(warp, 4), lane = threadIdx.x % 32;

  PN_DEVICE const MaskReach& reach_of(const Job& job, int of_group) const {
    return spec.reach(job.head, min(job.tile * kGroups + of_group, quot(spec.query_count() - 1, 64)));
  }

  PN_DEVICE int first_job() const { return spec.block.x * (Spec::kInPairs ? 2 : 1); }

  /// Blocks take jobs two at a time; or else the costliest come first, and every other round goes backwards.
  template <class Body>
  PN_DEVICE void for_each_job(const Body& body) const {
    int number = first_job(), stride = Spec::kInPairs ? 1 : 2 * (Spec::kWorkers - number) - 1;
#pragma unroll 1
    do {
      Job job{};
      spec.locate(number, job.head, job.tile, job.slice);
      KeyRange keys{0, spec.key_count()};
      if constexpr (Spec::kSkips) {
        keys = reach_of(job, 0).needed;
#pragma unroll
        for (int other = 1; other < kGroups; ++other) keys = keys.joined(reach_of(job, other).needed);
        job.first_key = keys.first & ~7;
      }
      job.chunks = kOneChunk ? 1 : quot(keys.end - job.first_key + kChunk - 1, kChunk);
      body(job);
      number += stride, stride = 2 * Spec::kWorkers - stride;
    } while (Spec::Jobs::kMost > Spec::kWorkers && number < spec.jobs());
  }

  template <int kPanels, int kBytes>
  PN_DEVICE void copy_panels(u8 (&to)[kPanels][kBytes], const TensorMap& map, int column, int columns, int row,
                             int head, int sharing, Barrier* full) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_box(to[panel], map, column + panel * columns, row, quot(rest(head, spec.by_heads()), sharing),
               quot(head, spec.by_heads()), full);
    }
  }

  PN_DEVICE void copy_queries_and_keys() const {
    Ring<Spec::kQueryStages> queries;
    Ring<Spec::kStages> keys;
    spec.prepare_maps();
    await_inputs(spec);
    for_each_job([&](const Job& job) {
      copy_panels(shared.queries[queries.stage], *spec.queries, 0, kKeyBytes / 2, job.tile * kRows, job.head, 1,
                  shared.query_pipe.fill(queries, sizeof(shared.queries[0])));
      queries.advance();
#pragma unroll 1
      for (int chunk = 0; chunk < job.chunks; ++chunk, keys.advance()) {
        copy_panels(shared.keys[keys.stage], *spec.keys, 0, kKeyBytes / 2, job.first_key + chunk * kChunk, job.head,
                    Spec::kSharingHeads, shared.key_pipe.fill(keys, sizeof(shared.keys[0])));
      }
    });
  }

  PN_DEVICE void copy_values() const {
    Ring<Spec::kStages> values;
    spec.prepare_maps();
    await_inputs(spec);
    for_each_job([&](const Job& job) {
#pragma unroll 1
      for (int chunk = 0; chunk < job.chunks; ++chunk, values.advance()) {
        copy_panels(shared.values[values.stage], *spec.values, job.slice * Spec::kSlice, kValueBytes / 2,
                    job.first_key + chunk * kChunk, job.head, Spec::kSharingHeads,
                    shared.value_pipe.fill(values, sizeof(shared.values[0])));
      }
    });
  }

  /// A lane's part of a job. Its numbers 4 i to 4 i + 3 are two columns of its first row, and the same two of its
  /// second, which is eight further on.
  struct Rows {
    int first;
    KeyRange clear, own[2];  // Keys that no row of the warpgroup masks; and with a plain mask, those of each row.
    bool is_plain;
    float scores[kChunk / 2];
    u32 weights[kChunk / 16][4];
    float sums[Spec::kSlice / 2];
    float base[2], total[2];  // Weights are 2^(score - base), with scores in those units.
    float shrink[2];          // What the sums still owe to a new base.
    bool owes;
  };

  PN_DEVICE void start(Rows& rows, const Job& job) const {
    const KeyRange all{0, spec.key_count()};
    rows.first = job.tile * kRows + warp * 16 + lane / 4;
    rows.is_plain = !Spec::kReadsMask;
    rows.clear = Spec::kReadsMask ? KeyRange{} : all;
    rows.own[0] = rows.own[1] = all;
    if constexpr (Spec::kSkips) {
      const MaskReach& reach = reach_of(job, group);
      rows.is_plain = !Spec::kReadsMask || (Spec::kScaleKeepsOrder && shuffle(reach.is_plain, 0) != 0);
      if (Spec::kScaleKeepsOrder) rows.clear = {int(shuffle(reach.clear.first, 0)), int(shuffle(reach.clear.end, 0))};
      for (int half = 0; half < 2; ++half) {
        rows.own[half] =
            reach.rows[Spec::kMaskHasRows ? rest(min(rows.first + 8 * half, spec.query_count() - 1), 64) : 0];
      }
    }
    for (int half = 0; half < 2; ++half) rows.base[half] = lowest<float>(), rows.total[half] = 0;
#pragma unroll
    for (float& sum : rows.sums) sum = 0;
  }

  PN_DEVICE void multiply_keys(Rows& rows, int query_stage, int key_stage) const {
    const u64 a = moved_on(matrix_descriptor<kKeyBytes>(shared.queries[0][0] + group * 64 * kKeyBytes),
                           query_stage * sizeof(shared.queries[0]));
    const u64 b = moved_on(matrix_descriptor<kKeyBytes>(shared.keys), key_stage * sizeof(shared.keys[0]));
    begin_products();
#pragma unroll
    for (int at = 0; at < 2 * Spec::kDepth; at += 32) {
      const int panel = at / kKeyBytes * kKeyBytes, within = at % kKeyBytes;
      multiply_async<T>(rows.scores, moved_on(a, panel * kRows + within), moved_on(b, panel * kChunk + within), at > 0);
    }
    commit_products();
  }

  PN_DEVICE void multiply_values(Rows& rows, Ring<Spec::kStages> at) const {
    const u64 b = moved_on(matrix_descriptor<kValueBytes, 8 * kValueBytes, kChunk * kValueBytes>(shared.values),
                           at.stage * sizeof(shared.values[0]));
    shared.value_pipe.await(at);
    begin_products();
#pragma unroll
    for (int i = 0; i < kChunk / 16; ++i)
      multiply_held<T>(rows.sums, rows.weights[i], moved_on(b, i * 16 * kValueBytes));
    commit_products();
  }

  /// A bit for each of this lane's columns that lies before column `end` of the chunk.
  PN_DEVICE u32 columns_before(int end) const {
    const int own = max(min(end - lane % 4 * 2, kChunk), 0);
    return (u64{1} << (own / 8 * 2 + min(own % 8, 2))) - 1;
  }

  PN_DEVICE void keep_keys(Rows& rows, int half, KeyRange kept, int first_key) const {
    const u32 bits = columns_before(kept.end - first_key) & ~columns_before(kept.first - first_key);
#pragma unroll
    for (int i = 0; i < kChunk / 4; ++i) {
      if ((bits >> i & 1) == 0) rows.scores[i / 2 * 4 + half * 2 + i % 2] = lowest<float>();
    }
  }

  /// Gives the factor that then takes the scores to units of log 2.
  PN_DEVICE float apply_mask(Rows& rows, const Job& job, int first_key) const {
    constexpr bool kRagged = Spec::kSkips || Spec::KeyCount::kFactor % kChunk != 0;
    const float factor = spec.scale() * kLog2OfE;
    if (!kRagged && !Spec::kReadsMask) return factor;
    if (first_key >= rows.clear.first && first_key + kChunk <= rows.clear.end) return factor;
    if (!Spec::kReadsMask || rows.is_plain) {
      for (int half = 0; half < 2; ++half) keep_keys(rows, half, rows.own[half], first_key);
      return factor;
    }
#pragma unroll
    for (int i = 0; i < kChunk / 2; i += Spec::kMaskRun) {
      const int key = first_key + i / 4 * 8 + lane % 4 * 2 + i % 2;
      const int row = min(rows.first + i / 2 % 2 * 8, spec.query_count() - 1);
      const auto mask = spec.mask(job.head, row, quot(kRagged ? min(key, spec.key_count() - 1) : key, Spec::kMaskRun));
#pragma unroll
      for (int j = 0; j < Spec::kMaskRun; ++j) {
        // The second keeps the lowest floats finite, and in order.
        const float term = fmaxf(mask.at[j] * kLog2OfE, fmaf(mask.at[j], 0.25F, -1e38F));
        rows.scores[i + j] = fmaf(rows.scores[i + j], factor, term);
      }
    }
    if (kRagged && first_key + kChunk > spec.key_count()) {
      for (int half = 0; half < 2; ++half) keep_keys(rows, half, {0, spec.key_count()}, first_key);
    }
    return 1;
  }

  /// Turns the scores into weights. The base moves only once one would pass 2^8, which seldom happens twice.
  PN_DEVICE void weigh(Rows& rows, float factor) const {
    float largest[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float even = rows.scores[half * 2], odd = rows.scores[half * 2 + 1];
#pragma unroll
      for (int i = 4 + half * 2; i < kChunk / 2; i += 4)
        even = fmaxf(even, rows.scores[i]), odd = fmaxf(odd, rows.scores[i + 1]);
      largest[half] = fmaxf(even, odd) * factor;
    }
    rows.owes = kOneChunk || ballot(largest[0] > rows.base[0] + 8 || largest[1] > rows.base[1] + 8) != 0;
    if (rows.owes) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float top = fmaxf(largest[half], from_lane_xor(largest[half], 1));
        top = fmaxf(fmaxf(top, from_lane_xor(top, 2)), rows.base[half]);
        rows.shrink[half] = top == lowest<float>() ? 1 : fast_exp2(rows.base[half] - top);
        rows.total[half] *= rows.shrink[half];
        rows.base[half] = top;
      }
    }
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) {
      const float base = rows.base[i / 2 % 2] == lowest<float>() ? 0 : rows.base[i / 2 % 2];
      rows.scores[i] = fast_exp2(fmaf(rows.scores[i], factor, -base));
      rows.total[i / 2 % 2] += rows.scores[i];
    }
  }

  PN_DEVICE void pack_weights(Rows& rows) const {
#pragma unroll
    for (int i = 0; i < kChunk / 4; ++i)
      pin(rows.weights[i / 4][i % 4] = pack_pair<T>(rows.scores[2 * i], rows.scores[2 * i + 1]));
  }

  /// Neighbouring lanes trade pairs, so that each stores four columns and a quad fills a sector.
  PN_DEVICE void finish(Rows& rows, const Job& job) const {
    const bool odd = lane % 2 != 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float share = fast_reciprocal(quad_sum(rows.total[half]));
      const int row = rows.first + half * 8;
#pragma unroll
      for (int i = half * 2; i < Spec::kSlice / 2; i += 8) {
        Vec<float, 4> result;
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const float traded = from_lane_xor(odd ? rows.sums[i + j] : rows.sums[i + 4 + j], 1);
          result.at[j] = (odd ? traded : rows.sums[i + j]) * share;
          result.at[2 + j] = (odd ? rows.sums[i + 4 + j] : traded) * share;
        }
        const int vector = job.slice * (Spec::kSlice / 4) + i / 8 * 4 + odd * 2 + lane % 4 / 2;
        if (row < spec.query_count()) spec.finish(job.head, row, vector, result);
      }
    }
  }

  PN_DEVICE void multiply() const {
    Ring<Spec::kQueryStages> queries;
    Ring<Spec::kStages> keys, values;
    int turn = 0;
    const auto leave = [](auto& pipe, auto& ring) { pipe.release(ring.stage), ring.advance(); };
    await_inputs(spec);
    for_each_job([&](const Job& job) {
      Rows rows;
      start(rows, job);
      shared.query_pipe.await(queries);
      shared.key_pipe.await(keys);
      multiply_keys(rows, queries.stage, keys.stage);
      wait_for_products<0>();
      pin_all(rows.scores);
      leave(shared.key_pipe, keys);
      weigh(rows, apply_mask(rows, job, job.first_key));
      pack_weights(rows);
      pin_all(rows.sums);
      const int chunks = Spec::kSkips ? shuffle(job.chunks, 0) : job.chunks;
#pragma unroll 1
      for (int chunk = 1; chunk < chunks; ++chunk) {
        shared.key_pipe.await(keys);
        shared.turns.take(group, turn);
        if constexpr (!Spec::kOverlaps) {
          multiply_values(rows, values);
          wait_for_products<0>();
        }
        multiply_keys(rows, queries.stage, keys.stage);
        if constexpr (Spec::kOverlaps) multiply_values(rows, values);
        shared.turns.pass(group);
        wait_for_products<Spec::kOverlaps ? 1 : 0>();
        pin_all(rows.scores);
        leave(shared.key_pipe, keys);
        if constexpr (!Spec::kOverlaps) leave(shared.value_pipe, values);
        weigh(rows, apply_mask(rows, job, job.first_key + chunk * kChunk));
        pin_all(rows.scores);
        wait_for_products<0>();
        pin_all(rows.sums);
        if constexpr (Spec::kOverlaps) leave(shared.value_pipe, values);
        pack_weights(rows);
        if (rows.owes) {
#pragma unroll
          for (int i = 0; i < Spec::kSlice / 2; ++i) rows.sums[i] *= rows.shrink[i / 2 % 2];
        }
        pin_all(rows.sums);
      }
      leave(shared.query_pipe, queries);
      multiply_values(rows, values);
      wait_for_products<0>();
      pin_all(rows.sums);
      leave(shared.value_pipe, values);
      finish(rows, job);
    });
  }

  PN_DEVICE void init_barriers() const {
    if (warp == 0 && elect_one()) shared.query_pipe.set_up(4 * kGroups, false), shared.turns.set_up(4, false);
    if (warp == 1 && elect_one()) shared.key_pipe.set_up(4 * kGroups, false);
    if (warp == 2 && elect_one()) shared.value_pipe.set_up(4 * kGroups, false);
    share_barriers<false>();
  }
};

template <class Spec>
PN_DEVICE void warpgroup_attention(const Spec& spec) {
  const WarpgroupAttention<Spec> block{spec};
  if (block.first_job() >= spec.jobs()) return leave_idle(spec);
  block.init_barriers();
  take_roles<Spec>(
      block.warp, [&] { block.multiply(); }, [&] { block.copy_queries_and_keys(); }, [&] { block.copy_values(); });
}
