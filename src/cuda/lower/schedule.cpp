#include "cuda/lower/schedule.h"

#include <algorithm>
#include <numeric>

namespace pn::cuda {
namespace {

const Knob kDependentLaunch({.name = "cuda:dependent_launch",
                             .help = "Start each kernel while its producers still run (sm_90 and later)."});
const Knob kConcurrency({.name = "cuda:concurrency", .help = "Run independent branches at the same time."});
const Knob kMemoryReuse({.name = "cuda:memory_reuse", .help = "Let an activation take the memory of a dead one."});
const Knob kGraphReplay({.name = "cuda:graph_replay", .help = "Replay all launches as one CUDA graph."});
const Knob kUniformCarveOut(
    {.name = "cuda:uniform_shared_memory",
     .help = "Give every kernel the largest shared memory, so that none waits for a multiprocessor "
             "to be set up anew."});

constexpr int64_t kBufferAlignment = 256;

/// Which steps have finished before each step touches an activation.
class Ancestry {
 public:
  /// Adds the next step, and returns those of its `needs` that no other implies.
  std::vector<int32_t> add(std::vector<int32_t> needs) {
    std::ranges::sort(needs, std::greater());
    std::vector<uint64_t>& mine = bits_.emplace_back(bits_.size() / 64 + 1);
    std::vector<int32_t> direct;
    for (const int32_t need : needs) {
      if (precedes(need, static_cast<int32_t>(bits_.size() - 1))) continue;
      direct.push_back(need);
      for (size_t word = 0; word < bits_[need].size(); ++word) mine[word] |= bits_[need][word];
      mine[need / 64] |= uint64_t{1} << need % 64;
    }
    return direct;
  }

  [[nodiscard]] bool precedes(int32_t earlier, int32_t later) const {
    return earlier < later && (bits_[later][earlier / 64] >> earlier % 64 & 1) != 0;
  }

 private:
  std::vector<std::vector<uint64_t>> bits_;
};

/// Hands out memory so that reuse never adds a dependency.
class ArenaPlan {
 public:
  explicit ArenaPlan(const Ancestry& ancestry) : ancestry_(ancestry) {}

  /// `users` starts with the step that first writes the buffer.
  int64_t place(int64_t bytes, const std::vector<int32_t>& users, bool reuse) {
    const auto is_free = [&](const Block& block) {
      return std::ranges::all_of(block.users, [&](int32_t user) { return ancestry_.precedes(user, users[0]); });
    };
    // The first run of free blocks that is long enough, or that ends the arena.
    size_t first = reuse ? 0 : blocks_.size();
    size_t end = first;
    int64_t found = 0;
    for (; end < blocks_.size() && found < bytes; ++end) {
      found = is_free(blocks_[end]) ? found + blocks_[end].bytes : 0;
      if (found == 0) first = end + 1;
    }
    const int64_t offset = first < blocks_.size() ? blocks_[first].offset : size_;
    if (found > bytes) {
      blocks_[--end].offset = offset + bytes;
      blocks_[end].bytes = found - bytes;
    }
    blocks_.insert(blocks_.erase(blocks_.begin() + first, blocks_.begin() + end), {offset, bytes, users});
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  [[nodiscard]] int64_t size() const { return size_; }

 private:
  struct Block {
    int64_t offset, bytes;
    std::vector<int32_t> users;
  };
  const Ancestry& ancestry_;
  std::vector<Block> blocks_;  // Back to back.
  int64_t size_ = 0;
};

Launch with_addresses(Launch launch, const std::function<Pointer(BufferId)>& place_of) {
  for (Argument& argument : launch.arguments) {
    Pointer& pointer = pointer_in(argument);
    const Pointer place = place_of(pointer.index);
    pointer = {place.space, place.index, place.offset + pointer.offset};
  }
  return launch;
}

int64_t padded_bytes(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kBufferAlignment); }

}  // namespace

Program schedule(const Lowering& lowering) {
  const Context& context = lowering.context();
  const bool concurrent = context.choices.on(kConcurrency);
  const bool early = context.device.capability >= 90 && context.choices.on(kDependentLaunch);
  const bool reuse = context.choices.on(kMemoryReuse);
  Program program{.architecture = context.device.architecture,
                  .inputs = context.graph.input_ports(),
                  .outputs = context.graph.output_ports(),
                  .graph_replay = context.choices.on(kGraphReplay)};
  program.most_shared_memory = context.choices.on(kUniformCarveOut);

  Ancestry ancestry;
  std::vector<std::vector<int32_t>> after, users(lowering.buffers.size());
  std::vector<int32_t> last_writer(lowering.buffers.size(), kNone);
  for (int32_t id = 0; id < std::ssize(lowering.steps); ++id) {
    const Step& step = lowering.steps[id];
    std::vector<int32_t> needs;
    if (!concurrent && id > 0) needs.push_back(id - 1);
    for (const BufferId buffer : step.reads) {
      if (last_writer[buffer] != kNone) needs.push_back(last_writer[buffer]);
    }
    for (const BufferId buffer : step.writes) {
      if (buffer == lowering.fault_flag()) continue;
      needs.insert(needs.end(), users[buffer].begin(), users[buffer].end());
      last_writer[buffer] = id;
    }
    for (const auto* list : {&step.writes, &step.reads}) {
      for (const BufferId buffer : *list) users[buffer].push_back(id);
    }
    after.push_back(ancestry.add(std::move(needs)));
  }

  ArenaPlan arena(ancestry);
  std::vector<std::optional<Pointer>> places(lowering.buffers.size());
  std::unordered_map<std::string_view, int32_t> kernel_of;
  std::map<std::pair<const void*, int64_t>, int32_t> constant_of;
  const auto place_of = [&](BufferId id) {
    if (const auto& known = places[id]) return *known;
    const Buffer& buffer = lowering.buffers[id];
    Pointer place = buffer.place;
    if (place.space == Pointer::Space::Arena) place.offset = arena.place(padded_bytes(buffer.bytes), users[id], reuse);
    if (place.space == Pointer::Space::Constant) {
      const auto [entry, is_new] = constant_of.try_emplace({buffer.constant.data(), buffer.bytes}, constant_of.size());
      if (is_new) program.constants.push_back(buffer.constant);
      place.index = entry->second;
    }
    return places[id].emplace(place);
  };
  for (size_t id = 0; id < lowering.steps.size(); ++id) {
    const Step& step = lowering.steps[id];
    Launch& launch = program.launches.emplace_back(with_addresses(step.launch, place_of));
    const auto [entry, is_new] = kernel_of.try_emplace(step.kernel.source, kernel_of.size());
    if (is_new) program.kernels.push_back(step.kernel);
    launch.kernel = entry->second;
    launch.after = after[id];
    launch.starts_early = early && !launch.after.empty();
    program.steps.push_back(step.info);
  }
  program.arena_bytes = arena.size();
  return program;
}

void add_trial_launch(const Lowering& lowering, const Step& step, Program& program) {
  int64_t used = 0;
  Launch launch = with_addresses(step.launch, [&](BufferId id) {
    const Buffer& buffer = lowering.buffers[id];
    if (buffer.place.space == Pointer::Space::Arena) {
      return Pointer{.offset = std::exchange(used, used + padded_bytes(buffer.bytes))};
    }
    if (buffer.place.space != Pointer::Space::Constant) return buffer.place;
    const auto same = std::ranges::find(program.constants, buffer.bytes, &Tensor::byte_size);
    const auto index = static_cast<int32_t>(same - program.constants.begin());
    if (same == program.constants.end()) program.constants.push_back(buffer.constant);
    return Pointer{Pointer::Space::Constant, index};
  });
  launch.kernel = static_cast<int32_t>(program.kernels.size());
  program.most_shared_memory = lowering.context().choices.on(kUniformCarveOut);
  launch.starts_early = lowering.context().device.capability >= 90;
  program.arena_bytes = std::max(program.arena_bytes, used);
  program.kernels.push_back(step.kernel);
  program.launches.push_back(std::move(launch));
  program.steps.push_back(step.info);
}

}  // namespace pn::cuda
