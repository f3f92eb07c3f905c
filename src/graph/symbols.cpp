#include "graph/symbols.h"

#include <algorithm>
#include <map>

#include "graph/polynomial.h"

namespace pn {
namespace {

using SymbolsByIndex = std::map<int32_t, Symbol>;

std::vector<op::Region*> regions_of(Op& op) {
  if (auto* branch = std::get_if<op::If>(&op)) return {&branch->then, &branch->otherwise};
  auto* loop = std::get_if<op::Loop>(&op);
  return loop != nullptr ? std::vector{&loop->body} : std::vector<op::Region*>{};
}

/// Those that are mentioned, and among them those that nodes define.
struct SymbolSurvey {
  SymbolsByIndex mentioned, defined;

  static void note(const Size& size, SymbolsByIndex& into) {
    for (const Symbol& symbol : size.symbols()) into.emplace(symbol.index, symbol);
  }
  void add(const Op& op) {
    Op& unchanged = const_cast<Op&>(op);
    for_each_size(unchanged, [&](const Size& size) { note(size, mentioned); });
    for (const Size& size : symbols_defined_by(op)) note(size, defined);
    for (const op::Region* region : regions_of(unchanged)) add(*region->graph);
  }
  void add(const Graph& graph) {
    for (const Terminal& input : graph.inputs) {
      for (const Size& extent : graph[input.value].shape) note(extent, mentioned);
    }
    for (const Condition& condition : graph.conditions) {
      note(condition.left, mentioned);
      note(condition.right, mentioned);
    }
    for (const Node& node : graph.nodes) add(node.op);
  }
  [[nodiscard]] std::vector<Symbol> listed(bool with_defined) const {
    std::vector<Symbol> symbols;
    for (const auto& [index, symbol] : mentioned) {
      if (with_defined || !defined.contains(index)) symbols.push_back(symbol);
    }
    return symbols;
  }
};

}  // namespace

std::vector<Symbol> symbols_of(const Graph& graph) {
  SymbolSurvey survey;
  survey.add(graph);
  return survey.listed(true);
}

std::vector<Symbol> symbols_read_by(const Node& node) {
  SymbolSurvey survey;
  survey.add(node.op);
  return survey.listed(false);
}

std::vector<std::vector<ValueId>> prerequisites_of(const Graph& graph) {
  std::unordered_map<int32_t, ValueId> definitions;
  for (const Node& node : graph.nodes) {
    for (const Size& size : symbols_defined_by(node.op)) {
      for (const Symbol& symbol : size.symbols()) definitions[symbol.index] = node.outputs[0];
    }
  }
  std::vector<std::vector<ValueId>> all;
  all.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    all.push_back(node.inputs);
    if (definitions.empty()) continue;
    for (const Symbol& symbol : symbols_read_by(node)) {
      if (definitions.contains(symbol.index)) all.back().push_back(definitions[symbol.index]);
    }
  }
  return all;
}

Graph substituted(Graph graph, const std::function<Size(const Symbol&)>& replacement) {
  std::unordered_map<std::string, Size> done;
  const auto replace = [&](Size& size) {
    if (size.is_number()) return;
    const auto [entry, is_new] = done.try_emplace(size.key());
    if (is_new) entry->second = size.substituted(replacement);
    size = entry->second;
  };
  for (Value& value : graph.values) std::ranges::for_each(value.shape, replace);
  for (Node& node : graph.nodes) {
    for_each_size(node.op, replace);
    for (op::Region* region : regions_of(node.op)) {
      region->graph = std::make_shared<const Graph>(substituted(*region->graph, replacement));
    }
  }
  for (Condition& condition : graph.conditions) {
    replace(condition.left);
    replace(condition.right);
  }
  std::erase_if(graph.conditions, std::mem_fn(&Condition::always_holds));
  return graph;
}

Graph fixed_at(Graph graph, SymbolValues values) {
  return substituted(std::move(graph), [&](const Symbol& symbol) {
    return symbol.index < std::ssize(values) && values[symbol.index] != kUnsolved ? values[symbol.index] : Size(symbol);
  });
}

std::vector<int64_t> typical_values(const std::vector<Symbol>& symbols) {
  std::vector<int64_t> values;
  for (const Symbol& symbol : symbols) {
    if (symbol.index >= std::ssize(values)) values.resize(symbol.index + 1);
    values[symbol.index] = symbol.typical;
  }
  return values;
}

bool solve_sizes(const Sizes& sizes, const Shape& shape, std::vector<int64_t>& values) {
  if (sizes.size() != shape.size()) return false;
  const auto is_known = [&](const Symbol& symbol) {
    return symbol.index < std::ssize(values) && values[symbol.index] != kUnsolved;
  };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::vector<Symbol>& symbols = sizes[axis].symbols();
    if (symbols.size() != 1 || is_known(symbols[0])) continue;
    const Symbol& symbol = symbols[0];
    if (symbol.index >= std::ssize(values)) values.resize(symbol.index + 1, kUnsolved);
    int64_t& value = values[symbol.index] = 0;
    const int64_t offset = sizes[axis].at(values);
    value = 1;
    const int64_t slope = sizes[axis].at(values) - offset;
    value = apply_atom(SizeAtom::Kind::Quotient, shape[axis] - offset, slope);
    if (value < symbol.low || value > symbol.high) return false;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!std::ranges::all_of(sizes[axis].symbols(), is_known) || sizes[axis].at(values) != shape[axis]) return false;
  }
  return true;
}

}  // namespace pn
