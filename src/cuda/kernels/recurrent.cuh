// All the steps of a recurrent layer in one kernel, in FP32. The grid is (shares, directions, tiles of sequences).
// The blocks of a cluster share out the cells, hold their weights in registers if those fit, and write each step's
// outputs into each other's shared memory. kSharers neighbouring threads divide the sums of one cell.
#pragma once

#include "kernels/cluster.cuh"
#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"

enum class Cell { Tanh, Relu, Gru, Lstm };

template <class Spec>
struct RecurrentBlock {
  static constexpr int kGates = Spec::kGates, kSharers = Spec::kSharers, kTile = Spec::kTile;
  static constexpr int kVectors = (Spec::kCells + 4 * kSharers - 1) / (4 * kSharers);  // Of the sum, for one thread.
  static constexpr int kPitch = 4 * kSharers * kVectors;
  static constexpr int kTeams = Spec::kThreads / kSharers;
  static constexpr int kTurns = (Spec::kOwnCells + kTeams - 1) / kTeams;
  using Gates = Vec<float, 4>;
  using Outputs = float[2][kTile][kPitch];  // Of the last step and of this one.
  static_assert(kTile <= kSharers && sizeof(Outputs) <= Spec::kSharedBytes && (kTurns == 1 || !Spec::kHeld));

  const Spec& spec;
  Outputs& outputs = *reinterpret_cast<Outputs*>(shared_memory());
  const int direction = spec.block.y;
  const int sharer = rest(threadIdx.x, kSharers);
  /// After the sums, each of the first sharers takes one sequence.
  const bool has_sequence = sharer < kTile && spec.block.z * kTile + sharer < spec.sequences();
  const int sequence = has_sequence ? spec.block.z * kTile + sharer : 0;
  Vec<float, 4> held[Spec::kHeld ? kVectors : 1][kGates];
  struct State {
    int cell;
    bool exists;
    float output, memory;
    Gates bias, input;
  } states[kTurns];

  PN_DEVICE int time_of(int step) const { return (direction == 0) == Spec::kReverse ? spec.steps() - 1 - step : step; }

  PN_DEVICE void find_cells() {
    for (int turn = 0; turn < kTurns; ++turn) {
      const int own = turn * kTeams + quot(threadIdx.x, kSharers), cell = spec.block.x * Spec::kOwnCells + own;
      states[turn].exists = own < Spec::kOwnCells && cell < Spec::kCells && has_sequence;
      states[turn].cell = min(cell, Spec::kCells - 1);
    }
  }

  PN_DEVICE void hold_weights() {
#pragma unroll
    for (int i = 0; i < kVectors * kGates; ++i) {
      held[i / kGates][i % kGates] =
          spec.weights(direction, i % kGates, states[0].cell, i / kGates * kSharers + sharer);
    }
  }

  PN_DEVICE void load_states() {
    for (int i = threadIdx.x; i < kTile * kPitch; i += Spec::kThreads) {
      const int which = quot(i, kPitch), cell = rest(i, kPitch), its_sequence = spec.block.z * kTile + which;
      const bool exists = cell < Spec::kCells && its_sequence < spec.sequences();
      outputs[0][which][cell] = exists ? spec.first_state(0, direction, its_sequence, cell) : 0;
      outputs[1][which][cell] = 0;
    }
    for (State& state : states) {
      state.output = spec.first_state(0, direction, sequence, state.cell);
      state.memory = Spec::kCell == Cell::Lstm ? spec.first_state(1, direction, sequence, state.cell) : 0;
      state.bias = spec.bias(direction, state.cell);
      if (spec.steps() > 0) state.input = spec.input(time_of(0), sequence, direction, state.cell);
    }
  }

  /// The weights times the last outputs, for this thread's sequence.
  PN_DEVICE Gates multiply(int cell, int step) const {
    float sums[kTile][kGates] = {};
#pragma unroll(Spec::kHeld ? kVectors : 4)
    for (int i = 0; i < kVectors; ++i) {
      const int vector = i * kSharers + sharer;
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        const auto weights =
            Spec::kHeld ? held[Spec::kHeld ? i : 0][gate] : spec.weights(direction, gate, cell, vector);
#pragma unroll
        for (int which = 0; which < kTile; ++which) {
          const auto last = ::load<4>(outputs[step % 2][which] + 4 * vector);
          for (int j = 0; j < 4; ++j) sums[which][gate] = fmaf(weights.at[j], last.at[j], sums[which][gate]);
        }
      }
    }
    Gates mine{};
#pragma unroll
    for (int i = 0; i < kTile * kGates; ++i) {
      float sum = sums[i / kGates][i % kGates];
#pragma unroll
      for (int mask = kSharers / 2; mask > 0; mask /= 2)
        sum += __uint_as_float(shuffle_xor(__float_as_uint(sum), mask));
      if (kTile == 1 || sharer == i / kGates) mine.at[i % kGates] = sum;
    }
    return mine;
  }

  static PN_DEVICE void advance(State& state, const Gates& input, const Gates& products) {
    const auto recurrent = [&](int gate) { return products.at[gate] + state.bias.at[gate]; };
    const auto sum = [&](int gate) { return input.at[gate] + recurrent(gate); };
    if constexpr (Spec::kCell == Cell::Lstm) {
      state.memory = fn::sigmoid(sum(2)) * state.memory + fn::sigmoid(sum(0)) * fn::tanh(sum(3));
      state.output = fn::sigmoid(sum(1)) * fn::tanh(state.memory);
    } else if constexpr (Spec::kCell == Cell::Gru) {
      const float update = fn::sigmoid(sum(0));
      state.output = (1 - update) * fn::tanh(input.at[2] + fn::sigmoid(sum(1)) * recurrent(2)) + update * state.output;
    } else {
      state.output = Spec::kCell == Cell::Tanh ? fn::tanh(sum(0)) : fn::relu(sum(0));
    }
  }

  PN_DEVICE void publish(int step, const State& state) const {
    float* const place = &outputs[(step + 1) % 2][sharer][state.cell];
    if constexpr (Spec::kShares == 1) {
      *place = state.output;
    } else {
#pragma unroll
      for (int block = 0; block < Spec::kShares; ++block) *in_block(place, block) = state.output;
    }
  }

  static PN_DEVICE void arrive() {
    if constexpr (Spec::kShares > 1) arrive_in_cluster();
  }
  static PN_DEVICE void wait() {
    if constexpr (Spec::kShares > 1) wait_for_cluster();
    if constexpr (Spec::kShares == 1) sync_block();
  }
};

template <class Spec>
PN_DEVICE void recurrent(const Spec& spec) {
  RecurrentBlock<Spec> block{spec};
  block.find_cells();
  if constexpr (!Spec::kConstantWeights) await_inputs(spec);
  if constexpr (Spec::kHeld) block.hold_weights();
  await_inputs(spec);
  block.load_states();
  const int length = spec.length(block.sequence);
  block.arrive();
  block.wait();
#pragma unroll 1
  for (int step = 0; step < spec.steps(); ++step) {
    const int time = block.time_of(step);
#pragma unroll 1
    for (auto& state : block.states) {
      const auto products = block.multiply(state.cell, step);
      if (time < length) block.advance(state, state.input, products);
      if (state.exists) block.publish(step, state);
    }
    // The barrier waits for the accesses before it, so those to global memory come after the arrival.
    block.arrive();
#pragma unroll 1
    for (auto& state : block.states) {
      if (state.exists)
        spec.put_result(time, block.sequence, block.direction, state.cell, time < length ? state.output : 0);
      state.input =
          spec.input(block.time_of(min(step + 1, spec.steps() - 1)), block.sequence, block.direction, state.cell);
    }
    block.wait();
  }
  for (const auto& state : block.states) {
    if (!state.exists) continue;
    spec.put_state(0, block.direction, block.sequence, state.cell, state.output);
    if (Spec::kCell == Cell::Lstm) spec.put_state(1, block.direction, block.sequence, state.cell, state.memory);
  }
}
