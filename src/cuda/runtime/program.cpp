#include "cuda/runtime/program.h"

#include <algorithm>

#include "graph/symbols.h"

namespace pn::cuda {

int64_t Program::constant_bytes(size_t index) const {
  const auto made = std::ranges::lower_bound(recipes, index, {}, [](const auto& entry) { return size_t(entry.first); });
  return made != recipes.end() && made->first == index ? made->second.bytes() : constants[index].byte_size();
}

size_t Program::schedule_at(SymbolValues values) const {
  if (schedules.size() == 1) return 0;
  return std::ranges::lower_bound(schedules, work.at(values), {}, &Schedule::most_work) - schedules.begin();
}

const Schedule& Program::typical_schedule() const { return schedules[schedule_at(typical_values(symbols))]; }

Shape arena_offsets(const std::vector<ArenaBuffer>& buffers, const Shape& bytes) {
  Shape offsets(buffers.size() + 1);
  for (size_t id = 0; id < buffers.size(); ++id) {
    for (const int32_t other : buffers[id].below) {
      offsets[id] = std::max(offsets[id], offsets[other] + padded_bytes(bytes[other]));
    }
    offsets.back() = std::max(offsets.back(), offsets[id] + padded_bytes(bytes[id]));
  }
  return offsets;
}

}  // namespace pn::cuda
