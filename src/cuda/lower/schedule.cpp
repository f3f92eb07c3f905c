#include "cuda/lower/schedule.h"

#include <algorithm>
#include <numeric>

#include "graph/symbols.h"

namespace pn::cuda {
namespace {

const Knob kDependentLaunch({.name = "cuda:dependent_launch",
                             .help = "Start each kernel while its producers still run (sm_90 and later)."});
const Knob kMemoryReuse({.name = "cuda:memory_reuse", .help = "Let an activation take the memory of a dead one."});
const Knob kGraphReplay({.name = "cuda:graph_replay", .help = "Replay all launches as one CUDA graph."});
const Knob kUniformCarveOut(
    {.name = "cuda:uniform_shared_memory",
     .help = "Give every kernel the largest shared memory, so that none waits for a multiprocessor "
             "to be set up anew."});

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

/// Which steps wait for which, and which touch each buffer.
struct Dependencies {
  Dependencies(const Lowering& lowering, bool concurrent) : users(lowering.buffers.size()) {
    std::vector<int32_t> last_writer(lowering.buffers.size(), kNone);
    for (int32_t id = 0; id < std::ssize(lowering.steps); ++id) {
      const Step& step = lowering.steps[id];
      std::vector<int32_t> needs;
      if (!concurrent && id > 0) needs.push_back(id - 1);
      for (const BufferId buffer : step.reads) {
        if (last_writer[buffer] != kNone) needs.push_back(last_writer[buffer]);
      }
      for (const BufferId buffer : step.writes) {
        if (buffer == lowering.report()) continue;
        needs.insert(needs.end(), users[buffer].begin(), users[buffer].end());
        last_writer[buffer] = id;
      }
      for (const auto* list : {&step.writes, &step.reads}) {
        for (const BufferId buffer : *list) users[buffer].push_back(id);
      }
      after.push_back(ancestry.add(std::move(needs)));
    }
  }

  [[nodiscard]] bool is_dead_before(BufferId earlier, BufferId later) const {
    return std::ranges::all_of(users[earlier], [&](int32_t user) { return ancestry.precedes(user, users[later][0]); });
  }

  Ancestry ancestry;
  std::vector<std::vector<int32_t>> after, users;
};

/// Lays the arena out at the typical sizes, and gives each of the lowering's buffers its place. At other sizes the
/// buffers keep their order: each starts above those that lie below it here and may be alive with it.
std::vector<Pointer> plan_arena(const Lowering& lowering, const Dependencies& graph, bool reuse, Schedule& schedule) {
  std::vector<Pointer> places(lowering.buffers.size());
  std::vector<bool> is_placed(places.size());
  std::vector<BufferId> placed;
  ArenaPlan arena(graph.ancestry);
  bool is_fixed = true;
  for (const Step& step : lowering.steps) {
    for (const Argument& argument : step.launch.arguments) {
      const BufferId id = pointer_in(argument).index;
      const Buffer& buffer = lowering.buffers[id];
      if (buffer.place.space != Pointer::Space::Arena || is_placed[id]) continue;
      places[id].offset = arena.place(padded_bytes(buffer.bytes.typical()), graph.users[id], reuse);
      is_placed[id] = true;
      is_fixed = is_fixed && buffer.bytes.is_number();
      placed.push_back(id);
    }
  }
  if (is_fixed) {
    schedule.buffers = {{arena.size()}};
    return places;
  }
  std::ranges::stable_sort(placed, {}, [&](BufferId id) { return places[id].offset.number(); });
  for (int32_t index = 0; index < std::ssize(placed); ++index) {
    const BufferId id = placed[index];
    places[id] = {.index = index};
    schedule.buffers.push_back({lowering.buffers[id].bytes});
    for (int32_t other = 0; other < index; ++other) {
      if (reuse ? !graph.is_dead_before(id, placed[other]) && !graph.is_dead_before(placed[other], id)
                : other + 1 == index) {
        schedule.buffers.back().below.push_back(other);
      }
    }
  }
  return places;
}

}  // namespace

ProgramBuilder::ProgramBuilder(const Context& context)
    : program{.architecture = context.device.architecture,
              .inputs = context.graph.sized_inputs(),
              .outputs = context.graph.sized_outputs(),
              .graph_replay = context.choices.on(kGraphReplay),
              .most_shared_memory = context.choices.on(kUniformCarveOut),
              .symbols = symbols_of(context.graph)} {
  for (const auto& [index, node] : context.measures) program.measured.push_back(index);
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const SizedPort& port : *ports) program.port_bytes.push_back(context.host_bound(port.bytes()));
  }
}

Pointer ProgramBuilder::place_constant(const Buffer& buffer) {
  const Tensor& constant = buffer.constant;
  const auto [entry, is_new] =
      constant_of_.try_emplace({constant.data(), constant.byte_size(), buffer.recipe_key}, constant_of_.size());
  if (is_new) program.constants.push_back(constant);
  if (is_new && buffer.recipe) program.recipes.emplace_back(entry->second, *buffer.recipe);
  return {Pointer::Space::Constant, entry->second};
}

Launch& ProgramBuilder::add_launch(const Lowering& lowering, const Step& step,
                                   const std::function<Pointer(BufferId)>& place_of) {
  Schedule& schedule = program.schedules.back();
  Writer words;
  words(step.words);
  const auto [words_at, has_new_words] = words_at_.try_emplace(words.take(), schedule.words.size() * sizeof(int32_t));
  if (has_new_words) schedule.words.insert(schedule.words.end(), step.words.begin(), step.words.end());

  Launch& launch = schedule.launches.emplace_back(step.launch);
  for (Argument& argument : launch.arguments) {
    Pointer& pointer = pointer_in(argument);
    Pointer place = lowering.buffers[pointer.index].place;
    if (place.space == Pointer::Space::Arena || place.space == Pointer::Space::Constant)
      place = place_of(pointer.index);
    if (place.space == Pointer::Space::Words) place.offset = words_at->second;
    pointer = {place.space, place.index, place.offset + pointer.offset};
  }
  const auto [kernel, is_new] = kernel_of_.try_emplace(step.kernel.source, kernel_of_.size());
  if (is_new) program.kernels.push_back(step.kernel);
  launch.kernel = kernel->second;
  schedule.steps.push_back(step.info);
  return launch;
}

void ProgramBuilder::add_schedule(const Lowering& lowering) {
  const Context& context = lowering.context();
  const Dependencies graph(lowering, runs_branches_together(context.choices));
  const bool early = starts_early(context);
  program.schedules.push_back({.most_work = context.sizes.most_work, .counts = lowering.counts});
  if (context.sizes.is_one_of_several()) {
    program.schedules.back().rehearsal =
        std::ranges::min(context.sizes.samples, {}, [&](const Shape& sample) { return context.sizes.work.at(sample); });
  }
  words_at_.clear();
  const std::vector<Pointer> places =
      plan_arena(lowering, graph, context.choices.on(kMemoryReuse), program.schedules.back());
  for (size_t id = 0; id < lowering.steps.size(); ++id) {
    Launch& launch = add_launch(lowering, lowering.steps[id], [&](BufferId buffer) {
      const Buffer& found = lowering.buffers[buffer];
      return found.place.space == Pointer::Space::Arena ? places[buffer] : place_constant(found);
    });
    launch.after = graph.after[id];
    launch.starts_early = early && !launch.after.empty();
  }
}

void ProgramBuilder::add_trial(const Lowering& lowering, const Step& step) {
  if (program.schedules.empty()) program.schedules.push_back({.buffers = {{}}});
  int64_t used = 0;
  Launch& launch = add_launch(lowering, step, [&](BufferId id) {
    const Buffer& buffer = lowering.buffers[id];
    if (buffer.place.space == Pointer::Space::Arena) {
      return Pointer{.offset = std::exchange(used, used + padded_bytes(buffer.bytes.typical()))};
    }
    // Only the time matters, so any constant of this size will do.
    const auto same = std::ranges::find(program.constants, buffer.bytes.number(), &Tensor::byte_size);
    const auto index = static_cast<int32_t>(same - program.constants.begin());
    if (same == program.constants.end())
      program.constants.push_back(buffer.recipe ? Tensor(DType::U8, {buffer.bytes.number()}) : buffer.constant);
    return Pointer{Pointer::Space::Constant, index};
  });
  launch.starts_early = starts_early(lowering.context());
  Size& arena_bytes = program.schedules[0].buffers[0].bytes;
  arena_bytes = greatest(arena_bytes, used);
}

bool starts_early(const Context& context) {
  return context.device.has_dependent_launch && context.choices.on(kDependentLaunch);
}

Program schedule(const Lowering& lowering) {
  ProgramBuilder builder(lowering.context());
  builder.add_schedule(lowering);
  return std::move(builder.program);
}

}  // namespace pn::cuda
