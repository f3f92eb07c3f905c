// Finds the caches of a block, and rewrites it to work in their rooms.
#include <algorithm>

#include "flow/caches.h"
#include "flow/script.h"

namespace pn::flow {
namespace {

/// A room for more than this many positions doubles as the cache grows.
constexpr int64_t kFirstRoom = 4096;

Size room_for(const Size& length) {
  Size room = std::min(kFirstRoom, length.high());
  for (int64_t full = kFirstRoom; full < length.high(); full *= 2) {
    room += least(length / (full + 1), 1) * (std::min(2 * full, length.high()) - full);
  }
  return length.is_number() ? length : room;
}

/// Not those that a Pass only points others at.
std::vector<SlotId> slots_read_by(const Step& step) {
  if (const auto* run = std::get_if<step::Run>(&step)) return run->inputs;
  if (const auto* measure = std::get_if<step::Measure>(&step)) return {measure->value};
  if (const auto* branch = std::get_if<step::Branch>(&step)) return {branch->condition};
  std::vector<SlotId> slots;
  if (const auto* compute = std::get_if<step::Compute>(&step)) {
    for (const Formula::Operand& operand : compute->formula.operands) slots.push_back(operand.source);
  } else if (const auto* loop = std::get_if<step::Repeat>(&step)) {
    slots = {loop->trips, loop->starts, loop->goes_on};
    for (const auto* more : {&loop->carried, &loop->next, &loop->parts}) {
      slots.insert(slots.end(), more->begin(), more->end());
    }
  }
  return slots;
}

/// How many steps and results need the contents of a slot.
int64_t reads_of(const Script& script, SlotId slot) {
  int64_t count = std::ranges::count(script.results, slot);
  for (const std::vector<Step>& routine : script.routines) {
    for (const Step& step : routine) {
      count += std::ranges::count(slots_read_by(step), slot);
      const auto* pass = std::get_if<step::Pass>(&step);
      for (size_t i = 0; pass && i < pass->from.size(); ++i) {
        if (pass->from[i] == slot) count += reads_of(script, pass->to[i]);
      }
    }
  }
  return count;
}

/// The pair as the block numbers it, unless anything else needs either side of it.
std::optional<StatePair> pair_in_block(const Program& program, size_t block, const StatePair& pair) {
  if (!program.script) return pair;
  const Script& script = *program.script;
  for (const std::vector<Step>& routine : script.routines) {
    for (const Step& step : routine) {
      const auto* run = std::get_if<step::Run>(&step);
      if (!run || run->block != block) continue;
      const auto input = std::ranges::find(run->inputs, pair.input);
      const auto output =
          std::ranges::find(run->outputs, pair.output, [&](SlotId slot) { return script.slots[slot].output; });
      if (input == run->inputs.end() || output == run->outputs.end()) return std::nullopt;
      if (reads_of(script, *input) != 1 || reads_of(script, *output) != 1) return std::nullopt;
      return StatePair{size_t(input - run->inputs.begin()), size_t(output - run->outputs.begin())};
    }
  }
  return std::nullopt;
}

/// The node as an Append, if it is one or lengthens its first input by an open amount.
std::optional<op::Append> as_append(const Graph& graph, const Node& node) {
  if (const auto* append = node.as<op::Append>()) return *append;
  const auto* concat = node.as<op::Concat>();
  if (!concat || node.inputs.size() != 2) return std::nullopt;
  const Size& kept = graph[node.inputs[0]].shape[concat->axis];
  if (kept.is_number()) return std::nullopt;
  return op::Append{concat->axis, kept, graph[node.outputs[0]].shape[concat->axis]};
}

bool is_measured(const Graph& graph, const Size& size) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto* measure = node.as<op::Measure>();
    return measure && std::ranges::count(size.symbols(), measure->symbol.symbol()) > 0;
  });
}

}  // namespace

std::optional<BlockInPlace> in_place(const Program& program, size_t block) {
  if (program.state.empty()) return std::nullopt;
  const Graph& original = program.blocks[block];
  const Uses uses(original);
  std::optional<BlockInPlace> result;
  for (const StatePair& state : program.state) {
    const std::optional<StatePair> pair = pair_in_block(program, block, state);
    if (!pair) continue;
    const ValueId past = original.inputs[pair->input].value;
    const ValueId present = original.outputs[pair->output].value;
    const NodeId id = uses.only_reader(past);
    if (id == kNone || id != uses.producer(present)) continue;
    const Node& node = original.nodes[id];
    std::optional<op::Append> append = as_append(original, node);
    const Sizes& shape = original[past].shape;
    if (!append || node.inputs[0] != past || std::ranges::count(node.inputs, past) > 1 ||
        append->kept != shape[append->axis] || original[past].type != original[present].type ||
        original[present].count() == 0 || is_measured(original, original[present].count())) {
      continue;
    }
    if (!result) result = {original};
    Graph& graph = result->graph;
    append->in_place = true;
    graph.nodes[id].op = *append;
    const Size room = graph[past].shape[append->axis] = room_for(append->length);
    op::Slice nothing{Shape(shape.size(), 0), Shape(shape.size(), 1), graph[present].shape};
    nothing.shape[append->axis] = 0;
    graph.outputs[pair->output].value = graph.add(nothing, {present}, node.name + "/in_place");

    const auto axis = shape.begin() + append->axis;
    const Size bytes = Sizes(axis + 1, shape.end()).count() * size_of(graph[past].type);
    result->caches.push_back({uint32_t(state.input), uint32_t(pair->input), uint32_t(pair->output),
                              Sizes(shape.begin(), axis).count(), append->kept * bytes, append->length * bytes,
                              room * bytes});
  }
  return result;
}

}  // namespace pn::flow
