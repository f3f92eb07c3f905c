// Writes the script of a graph, region by region.
#include <algorithm>
#include <numeric>
#include <set>

#include "flow/layout.h"
#include "flow/program.h"
#include "flow/script.h"
#include "flow/typical_sizes.h"
#include "graph/symbols.h"

namespace pn::flow {
namespace {

Defined defined_of(const Size& size) {
  const std::optional<Symbol> symbol = size.symbol();
  return {symbol ? symbol->index : kNone, size.low(), size.high()};
}

void note_symbols(const Sizes& sizes, std::set<int32_t>& indices) {
  for (const Size& size : sizes) {
    for (const Symbol& symbol : size.symbols()) indices.insert(symbol.index);
  }
}

/// What all the regions of a graph write into.
struct Draft {
  const Backend& backend;
  Program program;
  Script script;
  std::set<int32_t> defined;

  SlotId add_slot(Slot slot) {
    script.slots.push_back(std::move(slot));
    return static_cast<SlotId>(script.slots.size()) - 1;
  }
};

/// Where a graph lies in the model.
struct Setting {
  std::string prefix;  // Of its names.
  std::string place;   // For messages. Empty for the model itself.
  std::vector<Condition> in_force;
  std::vector<int64_t> typical;
};

/// One graph's routine.
class RoutineWriter {
 public:
  /// `destinations` are the script's outputs that the graph's own will become.
  RoutineWriter(Draft& draft, Graph graph, Setting setting, const std::vector<SlotId>& inputs,
                const std::vector<int32_t>& destinations)
      : draft_(draft),
        graph_(renamed(std::move(graph), setting.prefix)),
        layout_(graph_, draft.backend),
        setting_(std::move(setting)),
        id_(static_cast<RoutineId>(draft.script.routines.size())),
        slots_(graph_.values.size(), kNone),
        destinations_(graph_.values.size(), kNone),
        unchecked_(graph_.conditions) {
    draft.script.routines.emplace_back();
    for (size_t i = 0; i < inputs.size(); ++i) slots_[graph_.inputs[i].value] = inputs[i];
    for (size_t i = 0; i < destinations.size(); ++i) destinations_[graph_.outputs[i].value] = destinations[i];
    for (const Node& node : graph_.nodes) note_symbols(symbols_defined_by(node.op), awaited_);
    draft.defined.insert(awaited_.begin(), awaited_.end());
    check_conditions(setting_.place.empty());
    for (int round = 0; round <= layout_.rounds() && is_reached_; ++round) {
      add_block(layout_.block(round));
      for (size_t i = 0; round < layout_.rounds() && i < layout_.cuts(round).size() && is_reached_; ++i) {
        add_cut(graph_.nodes[layout_.cuts(round)[i]]);
      }
    }
    for (const Terminal& output : graph_.outputs) {
      results_.push_back(is_reached_ ? slot_of(output.value) : new_slot(output.value));
    }
  }

  [[nodiscard]] const std::vector<SlotId>& results() const { return results_; }

 private:
  static Graph renamed(Graph graph, const std::string& prefix) {
    for (Node& node : graph.nodes) node.name = prefix + node.name;
    for (Value& value : graph.values) value.name = prefix + value.name;
    return graph;
  }

  void emit(Step step) { draft_.script.routines[id_].push_back(std::move(step)); }
  [[nodiscard]] const Sizes& result_shape(size_t index) const { return graph_[graph_.outputs[index].value].shape; }
  SlotId new_slot(ValueId value) { return draft_.add_slot({graph_[value].type, graph_[value].constant}); }

  SlotId slot_of(ValueId value) {
    if (slots_[value] != kNone) return slots_[value];
    slots_[value] = new_slot(value);
    if (graph_[value].constant) return slots_[value];
    PN_CHECK(layout_.formula(value) != nullptr);
    Formula formula = *layout_.formula(value);
    for (Formula::Operand& operand : formula.operands) {
      if (operand.source != kNone) operand.source = slots_[operand.source];
    }
    emit(step::Compute{std::move(formula), slots_[value]});
    return slots_[value];
  }

  /// Those whose symbols are all known by now.
  void check_conditions(bool by_caller = false) {
    std::erase_if(unchecked_, [&](const Condition& condition) {
      std::set<int32_t> symbols;
      note_symbols({condition.left, condition.right}, symbols);
      if (std::ranges::find_first_of(symbols, awaited_) != symbols.end()) return false;
      if (by_caller) draft_.program.conditions.push_back(condition);
      if (!by_caller) emit(step::Check{setting_.place, condition});
      setting_.in_force.push_back(condition);
      return true;
    });
    if (std::optional<std::vector<int64_t>> typical = sizes_that_meet(setting_.in_force, setting_.typical)) {
      setting_.typical = std::move(*typical);
      return;
    }
    const std::string& reason = std::ranges::find_if(setting_.in_force, [&](const Condition& condition) {
                                  return !condition.holds_at(setting_.typical);
                                })->reason;
    if (setting_.place.empty()) fail("No sizes were found at which the model can run: {}.", reason);
    draft_.program.warnings.push_back(
        fmt::format("A run that enters {} stops with an error: {}.", setting_.place, reason));
    emit(step::Check{setting_.place, {1, Condition::Relation::Equal, 0, reason}});
    is_reached_ = false;
  }

  void add_block(Layout::Block block) {
    if (block.outputs.empty()) return;
    step::Run run{static_cast<int32_t>(draft_.program.blocks.size())};
    for (const ValueId input : block.inputs) {
      run.inputs.push_back(slot_of(input));
      run.input_bytes.push_back(graph_[input].count() * size_of(graph_[input].type));
    }
    std::set<int32_t> measured;
    for (const Node& node : block.graph.nodes) note_symbols(symbols_defined_by(node.op), measured);
    for (const ValueId output : block.outputs) {
      slots_[output] = draft_.add_slot({graph_[output].type, {}, measured.empty() ? destinations_[output] : kNone});
      run.outputs.push_back(slots_[output]);
      run.output_bytes.push_back(graph_[output].count() * size_of(graph_[output].type));
    }
    for (const Symbol& symbol : symbols_of(block.graph)) {
      (measured.contains(symbol.index) ? run.measured : run.symbols).push_back(symbol.index);
    }
    emit(std::move(run));
    draft_.program.blocks.push_back(substituted(std::move(block.graph), [&](Symbol symbol) {
      symbol.typical = setting_.typical[symbol.index];
      return Size(symbol);
    }));
  }

  void add_cut(const Node& node) {
    std::vector<SlotId> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!layout_.is_copied_in(node, i)) operands.push_back(slot_of(node.inputs[i]));
    }
    if (const auto* measure = node.as<op::Measure>()) {
      emit(step::Measure{node.name, operands[0], defined_of(measure->symbol), measure->limit});
      slots_[node.outputs[0]] = operands[0];
    } else if (const auto* branch = node.as<op::If>()) {
      add_branch(node, *branch, operands);
    } else {
      add_loop(node, *node.as<op::Loop>(), operands);
    }
    std::set<int32_t> defined;
    note_symbols(symbols_defined_by(node.op), defined);
    for (const int32_t index : defined) awaited_.erase(index);
    check_conditions();
  }

  [[nodiscard]] Setting within(const Node& node, std::string_view part, std::string_view kind) const {
    return {fmt::format("{}/{}/", node.name, part), fmt::format("the {}{} of '{}'", part, kind, node.name),
            setting_.in_force, setting_.typical};
  }

  /// Extents of `wanted` that the node defines take those of `given`. The others must be equal already.
  void match(const Node& node, const Sizes& wanted, const Sizes& given, step::Define& define) {
    const Sizes defines = symbols_defined_by(node.op);
    PN_CHECK(wanted.size() == given.size());
    define.node = node.name;
    for (size_t axis = 0; axis < wanted.size() && is_reached_; ++axis) {
      if (std::ranges::count(defines, wanted[axis]) > 0) {
        define.symbols.push_back(defined_of(wanted[axis]));
        define.values.push_back(given[axis]);
      } else if (wanted[axis] != given[axis]) {
        const std::string reason = fmt::format("'{}' needs a value to keep its extent on axis {}", node.name, axis);
        emit(step::Check{setting_.place, {wanted[axis], Condition::Relation::Equal, given[axis], reason}});
      }
    }
  }

  void add_branch(const Node& node, const op::If& branch, const std::vector<SlotId>& operands) {
    std::vector<SlotId> results;
    std::vector<int32_t> destinations;
    for (const ValueId output : node.outputs) {
      results.push_back(slots_[output] = new_slot(output));
      destinations.push_back(destinations_[output]);
    }
    const auto write = [&](const op::Region& region, std::string_view part) {
      RoutineWriter inner(draft_, layout_.region(node, region), within(node, part, " branch"),
                          {operands.begin() + 1, operands.end()}, destinations);
      step::Define define;
      for (size_t i = 0; i < results.size(); ++i) inner.match(node, branch.shapes[i], inner.result_shape(i), define);
      inner.emit(std::move(define));
      inner.emit(step::Pass{inner.results_, results});
      return inner.id_;
    };
    emit(step::Branch{operands[0], write(branch.then, "then"), write(branch.otherwise, "else")});
  }

  void add_loop(const Node& node, const op::Loop& loop, std::vector<SlotId> operands) {
    const Graph& body = *loop.body.graph;
    const auto inner_shape = [&](size_t carried) -> const Sizes& { return body[body.inputs[carried + 2].value].shape; };
    step::Repeat repeat{node.name, operands[0], operands[1]};
    operands.erase(operands.begin());
    repeat.trip = operands[0] = draft_.add_slot({DType::I64});
    step::Define before, after;
    step::Pass first;
    for (int64_t i = 0; i < loop.carried; ++i) {
      match(node, inner_shape(i), graph_[node.inputs[i + 2]].shape, before);
      first.from.push_back(operands[i + 1]);
      repeat.carried.push_back(operands[i + 1] = slots_[node.outputs[i]] = new_slot(node.outputs[i]));
    }
    first.to = repeat.carried;

    RoutineWriter inner(draft_, layout_.region(node, loop.body), within(node, "body", ""), operands, {});
    repeat.body = inner.id_;
    repeat.goes_on = inner.results_[0];
    for (int64_t i = 0; i < std::ssize(node.outputs); ++i) {
      const Sizes& shape = loop.shapes[i];
      if (i < loop.carried) {
        repeat.next.push_back(inner.results_[i + 1]);
        inner.match(node, inner_shape(i), inner.result_shape(i + 1), repeat.carried_sizes);
        match(node, shape, inner_shape(i), after);
        continue;
      }
      repeat.parts.push_back(inner.results_[i + 1]);
      repeat.wholes.push_back(slots_[node.outputs[i]] = new_slot(node.outputs[i]));
      inner.match(node, Sizes(shape.begin() + 1, shape.end()), inner.result_shape(i + 1), repeat.part_sizes);
      if (std::ranges::count(loop.defines, shape[0]) > 0) repeat.counts.push_back(defined_of(shape[0]));
      repeat.expected_counts.push_back(shape[0]);
    }
    emit(std::move(before));
    emit(std::move(first));
    emit(std::move(repeat));
    emit(std::move(after));
  }

  Draft& draft_;
  const Graph graph_;
  const Layout layout_;
  Setting setting_;
  const RoutineId id_;
  std::vector<SlotId> slots_;          // By value.
  std::vector<int32_t> destinations_;  // By value.
  std::vector<Condition> unchecked_;
  std::set<int32_t> awaited_;  // The symbols that its nodes have yet to define.
  bool is_reached_ = true;     // False after a condition that always fails.
  std::vector<SlotId> results_;
};

}  // namespace

Program cut(Graph graph, const Backend& backend) {
  const auto has_cuts = [&] {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) { return is_cut(graph, node, backend); });
  };
  if (has_cuts()) graph.tidy();
  Draft draft{backend, {graph.sized_inputs(), graph.sized_outputs()}};
  Program& program = draft.program;
  if (!has_cuts()) {
    program.conditions = graph.conditions;
    program.blocks.push_back(std::move(graph));
    return std::move(program);
  }
  Script& script = draft.script;
  const std::vector<Symbol> symbols = symbols_of(graph);
  script = {program.inputs, program.outputs, typical_values(symbols)};
  std::vector<SlotId> inputs;
  for (const SizedPort& input : program.inputs) inputs.push_back(draft.add_slot({input.type}));
  std::vector<int32_t> destinations(program.outputs.size());
  std::iota(destinations.begin(), destinations.end(), 0);
  script.results = RoutineWriter(draft, std::move(graph), {.typical = script.typical}, inputs, destinations).results();
  for (const Symbol& symbol : symbols) {
    if (!draft.defined.contains(symbol.index)) script.given.push_back(symbol.index);
  }
  program.script = std::make_shared<const Script>(std::move(script));
  return std::move(program);
}

}  // namespace pn::flow
