// How every kernel starts. With programmatic dependent launch it may read constants and sizes at once, but activations
// only after await_inputs().
#pragma once

#include "kernels/sizes.cuh"
#include "kernels/storage.cuh"

/// When a kernel lets its consumers start. It is an argument, so that the tuner tries it without compiling.
enum class Release { AfterWait, AtStart, AtExit };

/// The block whose work is to be done. Kernels read Spec::block in place of blockIdx.
struct Block {
  u32 x = blockIdx.x, y = blockIdx.y, z = blockIdx.z;
  bool is_repeat = false;  // Whether these threads have done another block's work before.
};

/// Every kernel calls this, even if it reads no activations: its consumers rely on it having waited.
template <class Spec>
PN_DEVICE void await_inputs(const Spec& spec) {
  wait_for_producers();
  if (spec.release == Release::AfterWait) release_consumers();
}

/// For a block that finds no work at the present sizes. One waits, in case none has any.
template <class Spec>
PN_DEVICE void leave_idle(const Spec& spec) {
  if (blockIdx.x + blockIdx.y + blockIdx.z == 0) await_inputs(spec);
}

/// The generated entry point calls this first.
template <class Spec>
PN_DEVICE void begin_kernel(const Spec& spec) {
  if (spec.release == Release::AtStart) release_consumers();
}

/// Where the number of blocks depends on open sizes, the grid is fixed and its blocks take them in turn.
template <class Spec, class Kernel>
PN_DEVICE void take_turns(Spec& spec, int first, int step, const Kernel& kernel) {
  if (first >= spec.turns()) return leave_idle(spec);
#pragma unroll 1
  for (int turn = first;; sync_block()) {
    spec.start_turn(turn);
    kernel();
    if ((turn += step) >= spec.turns()) return;
    spec.block.is_repeat = true;
  }
}
