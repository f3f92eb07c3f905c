// Programmatic dependent launch. A kernel may read constants at once, but activations only after await_inputs().
#pragma once

#include "kernels/ptx.cuh"

/// When a kernel lets its consumers start.
enum class Release { AfterWait, AtStart, AtExit };

/// Every kernel calls this, even if it reads no activations: its consumers rely on it having waited.
template <class Spec>
PN_DEVICE void await_inputs() {
  wait_for_producers();
  if constexpr (Spec::kRelease == Release::AfterWait) release_consumers();
}

/// The generated entry point calls this first.
template <class Spec>
PN_DEVICE void begin_kernel() {
  if constexpr (Spec::kRelease == Release::AtStart) release_consumers();
}
