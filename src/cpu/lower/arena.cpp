// Sweeps through the steps at one choice of sizes, giving each buffer the smallest gap that holds it. What is kept is
// the order in which that stacks the buffers that are alive together, since it is valid at any sizes.
#include <algorithm>
#include <map>
#include <set>

#include "cpu/lower/layout.h"
#include "graph/symbols.h"

namespace pn::cpu {
namespace {

class Gaps {
 public:
  int64_t take(int64_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best != by_size_.end()) {
      const auto [size, offset] = *best;
      remove(offset);
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    int64_t offset = end;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end) {
      offset = by_offset_.rbegin()->first;
      remove(offset);
    }
    end = offset + bytes;
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += remove(offset);
      }
    }
    add(offset, bytes);
  }

  int64_t end = 0;

 private:
  void add(int64_t offset, int64_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.insert({bytes, offset});
  }
  int64_t remove(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

/// The typical sizes, but none so small that rounding would hide which buffers are the large ones.
std::vector<int64_t> planning_values(const std::vector<Symbol>& symbols) {
  std::vector<int64_t> values = typical_values(symbols);
  for (const Symbol& symbol : symbols) values[symbol.index] = std::clamp<int64_t>(16, symbol.typical, symbol.high);
  return values;
}

}  // namespace

void plan_arena(Program& program, bool reuse) {
  std::vector<std::vector<int32_t>> starting(program.steps.size() + 1);
  std::vector<std::vector<int32_t>> ending(starting.size());
  std::vector<Arena::Place> places(program.buffers.size(), {kNone});
  const auto include = [&](int32_t id, size_t moment) {
    places[id] = {id, program.table.add(program.buffers[id].bytes)};
    starting[moment].push_back(id);
  };
  for (const std::vector<int32_t>* ports : {&program.inputs, &program.outputs}) {
    for (const int32_t id : *ports) include(id, 0);
  }
  for (int32_t id = 0; id < std::ssize(program.buffers); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (places[id].buffer != kNone || buffer.constant || buffer.first_step < 0) continue;
    include(id, buffer.first_step + 1);
    if (reuse) ending[buffer.last_step + 1].push_back(id);
  }

  std::vector<int64_t> sizes;
  program.table.evaluate(planning_values(program.symbols), sizes);
  const auto room = [&](int32_t id) {
    return Arena::room_for(std::clamp<int64_t>(sizes[places[id].bytes], 0, kMaxElements));
  };
  Gaps gaps;
  std::vector<int64_t> offsets(places.size());
  std::map<int64_t, int32_t> alive;  // By offset.
  for (size_t moment = 0; moment < starting.size(); ++moment) {
    for (const int32_t id : starting[moment]) {
      offsets[id] = gaps.take(room(id));
      const auto entry = alive.emplace(offsets[id], id).first;
      if (entry != alive.begin()) places[std::prev(entry)->second].above.push_back(id);
      if (std::next(entry) != alive.end()) places[id].above.push_back(std::next(entry)->second);
    }
    for (const int32_t id : ending[moment]) {
      gaps.give_back(offsets[id], room(id));
      alive.erase(offsets[id]);
    }
  }
  std::erase_if(places, [](const Arena::Place& place) { return place.buffer == kNone; });
  std::ranges::stable_sort(places, {}, [&](const Arena::Place& place) { return offsets[place.buffer]; });
  program.arena.places = std::move(places);
}

}  // namespace pn::cpu
