// The warps of a block of kernels/pipeline.cuh, and the registers that they get.
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

struct Crew {
  int64_t warpgroups = 1;  // That multiply.
  int64_t blocks = 1;      // That share a multiprocessor.
  bool trades = false;     // Whether the copying warps give up registers.

  /// One that trades only if a multiplying thread would otherwise have fewer than `wanted`.
  static Crew with_registers(int64_t warpgroups, int64_t blocks, int64_t wanted);

  [[nodiscard]] int64_t threads() const { return 128 * warpgroups + (trades ? 128 : 64); }
  /// Of a thread that multiplies.
  [[nodiscard]] int64_t registers() const;
  /// Whether the assembler takes a product of so many columns. It goes by the registers before any trade.
  [[nodiscard]] bool can_multiply(int64_t columns) const;
  void write_constants(KernelWriter& writer) const;
};

/// Whether the device has the instructions, and the route allows them.
bool has_warpgroups(const Context& context);

}  // namespace pn::cuda
