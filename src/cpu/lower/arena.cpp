// Sweeps through the steps, giving each buffer the smallest gap that holds it.
#include <map>
#include <set>

#include "cpu/lower/layout.h"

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

}  // namespace

void plan_arena(Program& program, bool reuse) {
  const auto room = [](const Buffer& buffer) { return round_up(buffer.bytes + 1, 128); };
  Gaps gaps;
  std::vector<bool> is_port(program.buffers.size());
  for (const std::vector<int32_t>* ports : {&program.inputs, &program.outputs}) {
    for (const int32_t id : *ports) {
      program.buffers[id].offset = gaps.take(room(program.buffers[id]));
      is_port[id] = true;
    }
  }
  std::vector<std::vector<Buffer*>> starting(program.steps.size());
  std::vector<std::vector<Buffer*>> ending(program.steps.size());
  for (size_t id = 0; id < program.buffers.size(); ++id) {
    Buffer& buffer = program.buffers[id];
    if (is_port[id] || buffer.constant || buffer.first_step < 0) continue;
    starting[buffer.first_step].push_back(&buffer);
    if (reuse) ending[buffer.last_step].push_back(&buffer);
  }
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (Buffer* buffer : starting[step]) buffer->offset = gaps.take(room(*buffer));
    for (const Buffer* buffer : ending[step]) gaps.give_back(buffer->offset, room(*buffer));
  }
  program.arena_bytes = gaps.end;
}

}  // namespace pn::cpu
