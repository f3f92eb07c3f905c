#include "cpu/kernels/step_groups.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

namespace pn::cpu {
namespace {

constexpr int64_t kWidestStep = 64;

using Lanes = int16_t __attribute__((vector_size(16)));
using LaneBytes = uint8_t __attribute__((vector_size(16)));

/// For each 16-bit sum, a byte for the total of its positive weights and one for that of its negative ones.
/// An input is at most 255, so the sum is safe while both stay within 128.
struct Demand {
  std::array<LaneBytes, kWidestStep / 16> totals;

  static Demand of(const std::byte* step, int64_t bytes) {
    Demand demand{};
    for (int64_t i = 0; i < bytes / 16; ++i) {
      Lanes pairs;
      std::memcpy(&pairs, step + 16 * i, 16);
      const Lanes even = pairs << 8 >> 8;
      const Lanes odd = pairs >> 8;
      const Lanes above = (even > 0 ? even : 0) + (odd > 0 ? odd : 0);
      const Lanes below = above - even - odd;
      demand.totals[i] = LaneBytes(above | (below < 255 ? below : 255) << 8);
    }
    return demand;
  }

  /// `other` must be safe by itself.
  [[nodiscard]] bool fits_with(const Demand& other) const {
    LaneBytes excess{};
    for (size_t i = 0; i < totals.size(); ++i) excess |= LaneBytes(totals[i] > 128 - other.totals[i]);
    return std::bit_cast<std::array<uint64_t, 2>>(excess) == std::array<uint64_t, 2>{};
  }
};

/// Joins neighbouring groups of `size` steps in twos where they fit, and moves those to the front.
/// A group's demand is kept under its first step. Returns how many steps were joined.
int32_t join_groups(std::span<uint16_t> order, int64_t size, Demand* demands) {
  constexpr int64_t kTries = 24;
  uint16_t* const end = order.data() + order.size();
  uint16_t* joined = order.data();
  for (uint16_t* next = joined; next < end; next += size) {
    uint16_t* const last = next + std::min(end - next, kTries * size);
    uint16_t* partner = next + size;
    while (partner < last && !demands[*next].fits_with(demands[*partner])) partner += size;
    if (partner == last) continue;
    for (size_t i = 0; i < kWidestStep / 16; ++i) demands[*next].totals[i] += demands[*partner].totals[i];
    for (uint16_t* group : {next, partner}) {
      for (int64_t i = 0; i < size; ++i) std::swap(group[i], *joined++);
    }
    next = std::max(next, joined - size);
  }
  return static_cast<int32_t>(joined - order.data());
}

}  // namespace

void group_steps(std::byte* panel, int64_t depth, int64_t step_bytes) {
  std::byte* const steps = panel + group_header_bytes(depth);
  std::array<Demand, StepGroups::kMostSteps> demands;  // NOLINT(*-member-init): only `depth` of them are used.
  const std::span order(reinterpret_cast<uint16_t*>(panel + sizeof(StepGroups)), depth);
  int32_t safe = 0;
  int32_t widened = 0;
  for (int64_t step = 0; step < depth; ++step) {
    demands[step] = Demand::of(steps + step * step_bytes, step_bytes);
    order[demands[step].fits_with({}) ? safe++ : depth - ++widened] = static_cast<uint16_t>(step);
  }
  const int32_t in_twos = join_groups(order.first(safe), 1, demands.data());
  const int32_t in_fours = join_groups(order.first(in_twos), 2, demands.data());
  const StepGroups groups{in_fours, in_twos - in_fours, safe - in_twos, widened};
  std::memcpy(panel, &groups, sizeof groups);

  auto* const unsorted = reinterpret_cast<std::byte*>(demands.data());
  std::memcpy(unsorted, steps, depth * step_bytes);
  for (int64_t i = 0; i < depth; ++i) std::memcpy(steps + i * step_bytes, unsorted + order[i] * step_bytes, step_bytes);
}

}  // namespace pn::cpu
