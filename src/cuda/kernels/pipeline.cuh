// How the kernels on Hopper's warpgroups are built: two warps copy tiles into rings of stages in shared memory, while
// warpgroups multiply them. Barriers that count bytes and warps hand each stage to and fro.
#pragma once

#include "kernels/exchange.cuh"
#include "kernels/launch.cuh"
#include "kernels/wgmma.cuh"

/// A position in a ring of stages.
template <int kStages>
struct Ring {
  int stage = 0, parity = 0;

  PN_DEVICE int previous() const { return (stage == 0 ? kStages : stage) - 1; }
  PN_DEVICE void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
  template <int kSteps>
  PN_DEVICE void skip() {
    stage += kSteps % kStages, parity ^= kSteps / kStages % 2;
    if (stage >= kStages) stage -= kStages, parity ^= 1;
  }
};

/// The barriers of a ring, in shared memory. With kOnce, no stage is filled twice. The kBlocks of a cluster each copy
/// a part of every stage to all of them, so a stage is free only when it is in all.
template <int kStages, bool kOnce = false, int kBlocks = 1>
struct Pipe {
  Barrier full[kStages], free[kStages];

  /// By one thread. Each stage has so many `readers`, which are warps, in a block.
  PN_DEVICE void set_up(int readers, bool was_used) {
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      set_up_barrier(&full[i], 1, was_used);
      if (!kOnce) set_up_barrier(&free[i], readers * kBlocks, was_used);
    }
  }

  /// Waits until the stage is free, and gives the barrier on which its copies count their `bytes`.
  PN_DEVICE Barrier* fill(Ring<kStages> at, int bytes) {
    if (!kOnce) wait_for_phase(&free[at.stage], at.parity ^ 1);
    arrive_expecting(&full[at.stage], bytes);
    return &full[at.stage];
  }

  /// After the last fill. A block must outlast the signals that others send it.
  PN_DEVICE void drain(Ring<kStages> at) {
#pragma unroll 1
    for (int i = 0; kBlocks > 1 && i < kStages; ++i, at.advance()) wait_for_phase(&free[at.stage], at.parity ^ 1);
  }

  PN_DEVICE void await(Ring<kStages> at) { wait_for_phase(&full[at.stage], at.parity); }

  /// By all lanes of a reader.
  PN_DEVICE void release(int stage) {
    const int lane = threadIdx.x % 32;
    if (kOnce || lane >= kBlocks) return;
    if constexpr (kBlocks > 1) return arrive_in_block(&free[stage], lane);
    arrive(&free[stage]);
  }
};

/// Teams of warps take the tensor cores in turn, so that each does its other work while the rest multiply.
template <int kTeams>
struct Turns {
  Barrier own[kTeams];

  PN_DEVICE void set_up(int warps, bool was_used) {
#pragma unroll
    for (int team = 0; kTeams > 1 && team < kTeams; ++team) set_up_barrier(&own[team], warps, was_used);
  }

  /// `parity` is the caller's own, and starts at 0.
  PN_DEVICE void take(int team, int& parity) {
    if (kTeams > 1) wait_for_phase(&own[team], parity ^ (team == 0));
    parity ^= 1;
  }

  PN_DEVICE void pass(int team) {
    if (kTeams > 1 && threadIdx.x % 32 == 0) arrive(&own[team + 1 == kTeams ? 0 : team + 1]);
  }
};

template <class T, int kCount>
PN_DEVICE void pin_all(T (&registers)[kCount]) {
#pragma unroll
  for (T& one : registers) pin(one);
}

/// Which tells the compiler that a warp's lanes agree.
PN_DEVICE int warp_in_block() { return shuffle(threadIdx.x / 32, 0); }

/// Spec::kWarpgroups multiply, and one thread of each of the next two warps copies. With Spec::kRegisters, those warps
/// are part of a whole warpgroup, which gives up most of its registers to the others.
template <class Spec, class Multiply, class CopyFirst, class CopySecond>
PN_DEVICE void take_roles(int warp, const Multiply& multiply, const CopyFirst& first, const CopySecond& second) {
  if (warp < 4 * Spec::kWarpgroups) {
    if constexpr (Spec::kRegisters > 0) take_registers<Spec::kRegisters>();
    multiply();
  } else {
    if constexpr (Spec::kRegisters > 0) keep_registers<Spec::kCopyingRegisters>();
    if (warp == 4 * Spec::kWarpgroups) {
      if (elect_one()) first();
    } else if (warp == 4 * Spec::kWarpgroups + 1) {
      if (elect_one()) second();
    }
  }
}
