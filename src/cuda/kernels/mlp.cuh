// Two pointwise layers on Hopper, and any norm before them, whose wide middle never leaves the registers. A warpgroup
// holds 64 rows of the input. For each chunk of the hidden channels it multiplies those by the first weights, applies
// the activation, and adds the product with the second weights to its results.
//
// A stage of the ring holds both weights of one chunk. All the warpgroups read each stage, and if every chunk has a
// stage, the weights stay from round to round.
#pragma once

#include "kernels/pipeline.cuh"
#include "kernels/product.cuh"

template <class Spec>
struct Mlp {
  using Input = typename Spec::Input;
  using Hidden = typename Spec::Hidden;
  static constexpr int kChunk = 64, kChunks = (Spec::kHiddenChannels + kChunk - 1) / kChunk;
  static constexpr int kQuads = (Spec::kInputChannels + 31) / 32;  // Of vectors of 8 channels, one for each lane.
  static constexpr int kInputSteps = kQuads * sizeof(Input), kHiddenSteps = 2 * sizeof(Hidden);  // Of 32 bytes.
  static constexpr int kLines = kInputSteps * 32 / Spec::kRowBytes, kFirstLineBytes = kChunk * Spec::kRowBytes;
  static constexpr int kSecondBytes = Spec::kColumns * kHiddenSteps * 32;
  static constexpr int kStageBytes = kSecondBytes + kLines * kFirstLineBytes;
  static constexpr bool kWeightsStay = Spec::kStages == kChunks;
  using Results = WarpSums<Spec, 1, Spec::kColumns>;
  using Position = Ring<Spec::kStages>;

  struct Shared {
    u8 stages[Spec::kStages][kStageBytes];
    alignas(16) float hidden_table[kChunks * Spec::kHiddenTableRows * kChunk + 4];
    alignas(16) float table[Spec::kTableRows * Spec::kColumns + 4];
    Pipe<Spec::kStages, kWeightsStay> pipe;
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  const Spec& spec;
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int warp = warp_in_block(), lane = threadIdx.x % 32;

  /// Calls body(the first row of this block's first warpgroup). Each further warpgroup's rows lie a grid's further on.
  template <class Body>
  PN_DEVICE void for_each_round(const Body& body) const {
#pragma unroll 1
    for (int first = spec.block.x * 64; first < spec.rows(); first += Spec::kGrid * Spec::kWarpgroups * 64) body(first);
  }

  PN_DEVICE void copy_weights() const {
    Position at;
    const auto copy_all = [&](int /*first*/) {
#pragma unroll 1
      for (int chunk = 0; chunk < kChunks; ++chunk, at.advance()) {
        Barrier* const full = shared.pipe.fill(at, kStageBytes);
        u8* const to = shared.stages[at.stage];
#pragma unroll
        for (int line = 0; line < kLines; ++line) {
          copy_bulk(to + kSecondBytes + line * kFirstLineBytes,
                    spec.first_weights + (line * kChunks + chunk) * kFirstLineBytes, kFirstLineBytes, full);
        }
        copy_bulk(to, spec.matrix(0) + chunk * Spec::kLineBytes, kSecondBytes, full);
      }
    };
    kWeightsStay ? copy_all(0) : for_each_round(copy_all);
  }

  /// The first weights are packed in the order in which this leaves the channels.
  PN_DEVICE void load_rows(const int (&rows)[2], u32 (&fragments)[kInputSteps][4]) const {
    constexpr int kVectors = Spec::kInputChannels / 8;
    const auto vector_at = [&](int quad) { return min(4 * quad + lane % 4, kVectors - 1); };
    const auto exists = [&](int quad) { return 4 * quad + 4 <= kVectors || 4 * quad + lane % 4 < kVectors; };
    Vec<float, 8> values[2][kQuads];
#pragma unroll
    for (int i = 0; i < 2 * kQuads; ++i) values[i % 2][i / 2] = spec.load_input(max(rows[i % 2], 0), vector_at(i / 2));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto mean_of = [&](const auto& term) {
        float sums[2] = {};
#pragma unroll
        for (int i = 0; i < 8 * kQuads; ++i) {
          if (exists(i / 8)) sums[i % 2] += term(values[half][i / 8].at[i % 8]);
        }
        return quad_sum(sums[0] + sums[1]) * (1.0F / Spec::kInputChannels);
      };
      float mean = 0, factor = 1;
      if constexpr (Spec::kCentred) mean = mean_of([](float x) { return x; });
      if constexpr (Spec::kNormalizes)
        factor = rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + spec.epsilon());
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        for (float& value : values[half][quad].at) value = Spec::kNormalizes ? (value - mean) * factor : value;
        const auto words = spec.input_words(max(rows[half], 0), vector_at(quad), values[half][quad]);
#pragma unroll
        for (int i = 0; i < 2 * sizeof(Input); ++i)
          fragments[quad * sizeof(Input) + i / 2][i % 2 * 2 + half] = exists(quad) ? words.at[i] : 0;
      }
    }
  }

  PN_DEVICE void start_first_product(typename Spec::HiddenSum (&sums)[kChunk / 2], const u32 (&inputs)[kInputSteps][4],
                                     int stage) const {
    const u64 weights = matrix_descriptor<Spec::kRowBytes>(shared.stages[stage] + kSecondBytes);
#pragma unroll
    for (int step = 0; step < kInputSteps; ++step) {
      const int offset = 32 * step / Spec::kRowBytes * kFirstLineBytes + 32 * step % Spec::kRowBytes;
      multiply_async<Input>(sums, inputs[step], moved_on(weights, offset), step > 0);
    }
  }

  /// A lane's sums are of as many neighbouring channels as fill a word. Those from kChannels on do not exist.
  template <int kChannels = kChunk>
  PN_DEVICE void activate(typename Spec::HiddenSum (&sums)[kChunk / 2], int chunk,
                          u32 (&fragments)[kHiddenSteps][4]) const {
    constexpr int kRun = 4 / sizeof(Hidden);
    const float* const table = shared.hidden_table + chunk * Spec::kHiddenTableRows * kChunk + lane % 4 * kRun;
    pin_all(sums);
#pragma unroll
    for (int i = 0; i < 4 * kHiddenSteps; ++i) {
      Vec<float, kRun> run;
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.at[j] = sums[i / 2 * 2 * kRun + j / 2 * 4 + i % 2 * 2 + j % 2];
      fragments[i / 4][i % 4] = i / 2 * 4 * kRun < kChannels ? spec.hidden_word(run, table + i / 2 * 4 * kRun) : 0;
      pin(fragments[i / 4][i % 4]);
    }
  }

  PN_DEVICE void start_second_product(Results& results, const u32 (&hidden)[kHiddenSteps][4], int stage) const {
    const u64 weights = matrix_descriptor<32 * kHiddenSteps>(shared.stages[stage]);
#pragma unroll
    for (int step = 0; step < kHiddenSteps; ++step)
      multiply_async<Hidden>(results.sums[0], hidden[step], moved_on(weights, 32 * step), true);
  }

  PN_DEVICE void take_rows(int first_row, Position& at) const {
    Results results;
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + warp % 4 * 16 + half * 8 + lane / 4;
      results.rows[half] = row < spec.rows() ? row : -1;
    }
    u32 inputs[kInputSteps][4], hidden[kHiddenSteps][4];
    typename Spec::HiddenSum sums[kChunk / 2];
    load_rows(results.rows, inputs);
#pragma unroll
    for (auto& sum : results.sums[0]) sum = 0;
#pragma unroll
    for (auto& step : inputs) pin_all(step);
    pin_all(results.sums[0]);
    shared.pipe.await(at);
    begin_products();
    start_first_product(sums, inputs, at.stage);
    commit_products();
    wait_for_products<0>();
#pragma unroll 1
    for (int chunk = 0; chunk + 1 < kChunks; ++chunk) {
      activate(sums, chunk, hidden);
      const int stage = at.stage;
      advance(at);
      shared.pipe.await(at);
      begin_products();
      start_second_product(results, hidden, stage);
      start_first_product(sums, inputs, at.stage);
      commit_products();
      wait_for_products<0>();
      shared.pipe.release(stage);
    }
    results.fetch_ahead(spec, 0);
    activate<Spec::kHiddenChannels - (kChunks - 1) * kChunk>(sums, kChunks - 1, hidden);
    begin_products();
    start_second_product(results, hidden, at.stage);
    commit_products();
    wait_for_products<0>();
    shared.pipe.release(at.stage);
    advance(at);
    pin_all(results.sums[0]);
    results.finish(spec, 0, shared.table);
  }

  /// Weights that stay keep their first phase.
  static PN_DEVICE void advance(Position& at) {
    at.advance();
    if (kWeightsStay) at.parity = 0;
  }

  PN_DEVICE void multiply() const {
    constexpr int kThreads = 128 * Spec::kWarpgroups;
    for (int i = threadIdx.x * 4; i < kChunks * Spec::kHiddenTableRows * kChunk; i += kThreads * 4)
      store(shared.hidden_table + i, load<4>(spec.hidden_table + i));
    copy_channel_table<Spec, kThreads>(spec, shared.table, 0);
    sync_some<kThreads>(1);
    await_inputs(spec);
    Position at;
    for_each_round([&](int first) {
      const int own = first + quot(warp, 4) * Spec::kGrid * 64;
      if (own < spec.rows()) return take_rows(own, at);
        // The others wait for this warpgroup to free each stage.
#pragma unroll 1
      for (int chunk = 0; !kWeightsStay && chunk < kChunks; ++chunk, at.advance()) {
        shared.pipe.await(at);
        sync_warp();
        shared.pipe.release(at.stage);
      }
    });
  }
};

template <class Spec>
PN_DEVICE void mlp(const Spec& spec) {
  const Mlp<Spec> block{spec};
  if (spec.block.x * 64 >= spec.rows()) return leave_idle(spec);
  if (block.warp == 0 && elect_one()) block.shared.pipe.set_up(4 * Spec::kWarpgroups, false);
  share_barriers<false>();
  take_roles<Spec>(
      block.warp, [&] { block.multiply(); }, [&] { block.copy_weights(); }, [] {});
}
