#include "cpu/runtime/arena.h"

#include <algorithm>

namespace pn::cpu {

int64_t Arena::lay_out(std::span<const int64_t> table, std::span<int64_t> offsets) const {
  std::ranges::fill(offsets, 0);
  int64_t total = 0;
  for (const Place& place : places) {
    PN_CHECK(table[place.bytes] >= 0);
    const int64_t end = std::min(offsets[place.buffer] + room_for(table[place.bytes]), int64_t{1} << 60);
    for (const int32_t other : place.above) offsets[other] = std::max(offsets[other], end);
    total = std::max(total, end);
  }
  return total;
}

}  // namespace pn::cpu
