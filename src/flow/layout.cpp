#include "flow/layout.h"

#include <algorithm>
#include <climits>

#include "graph/symbols.h"
#include "reference/evaluate.h"

namespace pn::flow {
namespace {

constexpr int kUnplaced = INT_MAX;

}  // namespace

bool is_cut(const Graph& graph, const Node& node, const Backend& backend) {
  const auto* measure = node.as<op::Measure>();
  if (!measure) return node.as<op::If>() || node.as<op::Loop>();
  const std::optional<Symbol> symbol = measure->symbol.symbol();
  return !symbol || !backend.measures(*measure) ||
         std::ranges::any_of(graph.conditions, [&](const Condition& condition) {
           return std::ranges::count(condition.left.symbols(), *symbol) > 0 ||
                  std::ranges::count(condition.right.symbols(), *symbol) > 0;
         });
}

/// Copies nodes into another graph, with their names and shapes as they are.
class Layout::Copier {
 public:
  Copier(const Layout& layout, Graph& to) : layout_(layout), from_(layout.graph_), to_(to) {}

  /// What is neither copied nor fixed becomes an input.
  ValueId value(ValueId id) {
    if (copies_.contains(id)) return copies_[id];
    if (from_[id].constant) return place(id);
    if (layout_.is_fixed_[id]) {
      node(from_.nodes[layout_.uses_.producer(id)]);
    } else {
      to_.inputs.push_back({from_[id].name, place(id)});
      inputs.push_back(id);
    }
    return copies_[id];
  }

  void node(Node copy) {
    for (ValueId& input : copy.inputs) input = value(input);
    for (ValueId& output : copy.outputs) output = place(output);
    to_.nodes.push_back(std::move(copy));
  }

  std::vector<ValueId> inputs;

 private:
  ValueId place(ValueId id) {
    to_.values.push_back(from_[id]);
    return copies_[id] = static_cast<ValueId>(to_.values.size()) - 1;
  }

  const Layout& layout_;
  const Graph& from_;
  Graph& to_;
  std::unordered_map<ValueId, ValueId> copies_;
};

Layout::Layout(const Graph& graph, const Backend& backend)
    : graph_(graph),
      uses_(graph),
      placed_(graph.nodes.size(), kUnplaced),
      is_fixed_(graph.values.size()),
      is_exported_(graph.values.size()) {
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) is_fixed_[id] = graph[id].constant.has_value();
  for (const Node& node : graph.nodes) {
    const bool fixed =
        reference::stands_alone(node.op) && std::ranges::all_of(node.inputs, [&](ValueId id) { return is_fixed_[id]; });
    for (const ValueId output : node.outputs) is_fixed_[output] = fixed;
  }
  find_rounds(backend);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    for (size_t i = 0; is_cut_[id] && i < node.inputs.size(); ++i) {
      if (!is_copied_in(node, i)) demand(node.inputs[i], earliest_[id], i < (node.as<op::Loop>() ? 2 : 1));
    }
    if (is_cut_[id] || !node.as<op::Measure>()) continue;
    placed_[id] = earliest_[id];
    is_exported_[node.outputs[0]] = true;  // Else a block that needs only its symbol would be the only one to keep it.
  }
  for (const Terminal& output : graph.outputs) demand(output.value, rounds(), false);
  place_readers_last();
}

void Layout::find_rounds(const Backend& backend) {
  std::unordered_map<int32_t, NodeId> definitions;
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    const Node& node = graph_.nodes[id];
    int round = 0;
    const auto follow = [&](NodeId before) {
      if (before != kNone) round = std::max(round, earliest_[before] + (is_cut_[before] ? 1 : 0));
    };
    for (const ValueId input : node.inputs) follow(uses_.producer(input));
    for (const Symbol& symbol : symbols_read_by(node)) {
      if (definitions.contains(symbol.index)) follow(definitions[symbol.index]);
    }
    for (const Size& size : symbols_defined_by(node.op)) {
      for (const Symbol& symbol : size.symbols()) definitions[symbol.index] = id;
    }
    earliest_.push_back(round);
    // The host is likely to have an input at hand, such as a trip's number, and would have to wait for a device's echo.
    const bool measures_input = node.as<op::Measure>() && uses_.producer(node.inputs[0]) == kNone;
    is_cut_.push_back(measures_input || is_cut(graph_, node, backend));
    if (!is_cut_.back()) continue;
    if (round == rounds()) cuts_.emplace_back();
    cuts_[round].push_back(id);
  }
}

void Layout::demand(ValueId value, int round, bool steers) {
  const std::function is_at_hand = [&](ValueId id) {
    return uses_.producer(id) == kNone || is_cut_[uses_.producer(id)];
  };
  if (is_at_hand(value) || formulas_.contains(value)) return;
  // An integer that does not steer here is likely to later: a counter, or a size.
  if (steers || !is_float(graph_[value].type)) {
    if (std::optional<Formula> formula = formula_for(graph_, uses_, value, is_at_hand)) {
      formulas_[value] = std::move(*formula);
      return;
    }
  }
  is_exported_[value] = true;
  int& placed =
      is_fixed_[value] ? fixed_demands_.try_emplace(value, round).first->second : placed_[uses_.producer(value)];
  placed = std::min(placed, round);
}

void Layout::place_readers_last() {
  for (NodeId id = std::ssize(graph_.nodes); id-- > 0;) {
    for (const ValueId input : graph_.nodes[id].inputs) {
      const NodeId writer = uses_.producer(input);
      if (writer != kNone && !is_cut_[writer] && !is_fixed_[input])
        placed_[writer] = std::min(placed_[writer], placed_[id]);
    }
  }
  members_.resize(rounds() + 1);
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    if (placed_[id] == kUnplaced) continue;
    members_[placed_[id]].push_back(id);
    for (const ValueId input : graph_.nodes[id].inputs) {
      const NodeId writer = uses_.producer(input);
      if (writer != kNone && placed_[writer] < placed_[id]) is_exported_[input] = true;
    }
  }
}

Layout::Block Layout::block(int round) const {
  Block block;
  Copier copier(*this, block.graph);
  for (const NodeId id : members_[round]) {
    copier.node(graph_.nodes[id]);
    std::ranges::copy_if(graph_.nodes[id].outputs, std::back_inserter(block.outputs),
                         [&](ValueId output) { return is_exported_[output]; });
  }
  for (const auto& [value, needed] : fixed_demands_) {
    if (needed == round) block.outputs.push_back(value);
  }
  for (const ValueId output : block.outputs) block.graph.add_output(graph_[output].name, copier.value(output));
  block.inputs = std::move(copier.inputs);
  block.graph.tidy();
  return block;
}

const Formula* Layout::formula(ValueId value) const {
  const auto found = formulas_.find(value);
  return found == formulas_.end() ? nullptr : &found->second;
}

bool Layout::is_copied_in(const Node& node, size_t operand) const {
  const auto* loop = node.as<op::Loop>();
  return operand >= (loop ? loop->carried + 2 : 1) && is_fixed_[node.inputs[operand]];
}

Graph Layout::region(const Node& node, const op::Region& region) const {
  Graph graph = *region.graph;
  Copier copier(*this, graph);
  const size_t first = node.inputs.size() - graph.inputs.size();
  for (size_t i = graph.inputs.size(); i-- > 0;) {
    const bool is_condition = node.as<op::Loop>() && i == 1;
    if (!is_condition && !is_copied_in(node, first + i)) continue;
    const ValueId input = graph.inputs[i].value;
    graph.replace(input, is_condition ? graph.add_constant(Tensor::filled(DType::Bool, graph[input].shape.numbers(), 1))
                                      : copier.value(node.inputs[first + i]));
    graph.inputs.erase(graph.inputs.begin() + i);
  }
  graph.tidy();
  return graph;
}

}  // namespace pn::flow
