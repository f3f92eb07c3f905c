// AVX2 multiplies bytes into sums of 16 bits, which saturate. They cannot where the weights that meet in a sum are
// small enough, and trained weights mostly are. So the steps of an Int8 panel are sorted into groups that may share a
// sum.
#pragma once

#include "cpu/kernels/kernels.h"

namespace pn::cpu {

constexpr Tiles kGroupedTiles{8, 2, {0, 6, 5, 0, 0}};  // Four offsets take general registers too.

/// Starts a grouped panel. The steps' first positions follow as uint16, and then, from a cache line on, the steps:
/// groups of four, groups of two, single ones, and those that must be widened to 16 bits before they are multiplied.
struct StepGroups {
  static constexpr int64_t kMostSteps = 1024;
  int32_t in_fours, in_twos, alone, widened;  // Numbers of steps.
};

[[gnu::always_inline]] constexpr int64_t group_header_bytes(int64_t depth) {
  return (static_cast<int64_t>(sizeof(StepGroups)) + 2 * depth + 63) / 64 * 64;
}

/// Sorts the steps that follow the header's room, each of 32 or 64 bytes, and fills in the header.
void group_steps(std::byte* panel, int64_t depth, int64_t step_bytes);

}  // namespace pn::cpu
