#include "cuda/tactics/warpgroup/crew.h"

#include <algorithm>

namespace pn::cuda {
namespace {

const Knob kWarpgroups({.name = "cuda:wgmma",
                        .help = "Offer Hopper's warpgroup kernels for products and attention (sm_90)."});

/// Each quarter of a multiprocessor has 512 registers for a lane of each of its warps.
int64_t registers_at_launch(const Crew& crew) {
  return std::min<int64_t>(255, 512 / ceil_div(crew.blocks * crew.threads(), 128) / 8 * 8);
}

int64_t copying_registers(const Crew& crew) { return crew.warpgroups == 2 ? 40 : 32; }

}  // namespace

Crew Crew::with_registers(int64_t warpgroups, int64_t blocks, int64_t wanted) {
  Crew crew{warpgroups, blocks};
  crew.trades = blocks == 1 && warpgroups > 1 && crew.registers() < wanted;
  return crew;
}

int64_t Crew::registers() const {
  const int64_t each = registers_at_launch(*this);
  return trades ? (each * (warpgroups + 1) - copying_registers(*this)) / warpgroups / 8 * 8 : each;
}

bool Crew::can_multiply(int64_t columns) const { return registers_at_launch(*this) >= columns / 2 + 32; }

void Crew::write_constants(KernelWriter& writer) const {
  writer.constant("kWarpgroups", warpgroups);
  writer.constant("kRegisters", trades ? registers() : 0);
  writer.constant("kCopyingRegisters", copying_registers(*this));
}

bool has_warpgroups(const Context& context) { return context.device.has_warpgroups && context.choices.on(kWarpgroups); }

}  // namespace pn::cuda
