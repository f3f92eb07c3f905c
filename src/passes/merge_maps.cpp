// Joins Maps into one wherever nothing else needs what lies between them, and makes scalar constants instructions.
// No element is computed twice, and each product keeps its own activation.
#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kMergeMaps({.name = "merge_maps", .help = "Run neighbouring element-wise operators as one."});

/// Bounds on a merged Map, which keep kernels' parameter lists and compile times small.
constexpr int64_t kMostOperands = 12;
constexpr int64_t kMostFunctions = 48;

bool is_scalar_constant(const Value& value) { return value.constant && !value.quantization && value.count() == 1; }

/// For each node, the latest product that could compute it as part of its own epilogue, or kNone.
std::vector<NodeId> epilogue_owners(const Graph& graph, const Uses& uses) {
  std::vector<bool> only_mapped(graph.values.size(), true);
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) only_mapped[input] = only_mapped[input] && node.as<op::Map>();
  }
  std::vector<NodeId> owners(graph.nodes.size(), kNone);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (is_product(node)) owners[id] = id;
    if (!node.as<op::Map>()) continue;
    for (const ValueId input : node.inputs) {
      if (uses.producer(input) != kNone && only_mapped[input] && !uses.is_output(input) &&
          graph[input].count() == graph[node.outputs[0]].count()) {
        owners[id] = std::max(owners[id], owners[uses.producer(input)]);
      }
    }
  }
  return owners;
}

struct MapGroup {
  std::vector<NodeId> members;  // The last first.
  std::vector<ValueId> operands;
  int64_t functions = 0;

  /// Adds the node unless that makes the group too large.
  bool take(const Graph& graph, NodeId id) {
    const Node& node = graph.nodes[id];
    std::vector<ValueId> grown = operands;
    std::erase(grown, node.outputs[0]);
    for (const ValueId input : node.inputs) {
      if (!is_scalar_constant(graph[input]) && std::ranges::count(grown, input) == 0) grown.push_back(input);
    }
    const int64_t added = std::ranges::count_if(node.as<op::Map>()->expr.code,
                                                [](const Instruction& step) { return arity_of(step.function) > 0; });
    if (!members.empty() && (std::ssize(grown) > kMostOperands || functions + added > kMostFunctions)) return false;
    members.push_back(id);
    operands = std::move(grown);
    functions += added;
    return true;
  }
};

/// Indexed by each group's last node.
std::vector<MapGroup> group_maps(const Graph& graph, bool merging) {
  const Uses uses(graph);
  const std::vector<NodeId> owners = epilogue_owners(graph, uses);
  std::vector<MapGroup> groups(graph.nodes.size());
  std::vector<NodeId> roots(graph.nodes.size(), kNone);
  for (NodeId id = std::ssize(graph.nodes); id-- > 0;) {
    if (!graph.nodes[id].as<op::Map>()) continue;
    const ValueId value = graph.nodes[id].outputs[0];
    const NodeId root = merging && !uses.is_output(value) ? roots[uses.readers(value).front()] : kNone;
    const bool joins = root != kNone && graph[value].count() == graph[graph.nodes[root].outputs[0]].count() &&
                       std::ranges::all_of(uses.readers(value), [&](NodeId reader) { return roots[reader] == root; }) &&
                       (owners[id] == kNone || owners[id] == owners[root]) && groups[root].take(graph, id);
    roots[id] = joins ? root : id;
    if (!joins) groups[id].take(graph, id);
  }
  return groups;
}

/// Builds one expression, in which no instruction comes twice.
class MergedMap {
 public:
  explicit MergedMap(const Graph& graph) : graph_(graph) {}

  void append(const Node& node) {
    std::vector<int32_t> positions;
    for (Instruction step : node.as<op::Map>()->expr.code) {
      for (int i = 0; i < arity_of(step.function); ++i) step.operands[i] = positions[step.operands[i]];
      positions.push_back(step.function == Fn::Input ? read(node.inputs[step.integer]) : emit(step));
    }
    result_ = positions_[node.outputs[0]] = positions.back();
  }

  /// Leaves the node alone if its shape comes from operands that vanished. Returns whether it changed.
  bool store(Node& node) {
    Sizes shape;
    for (const ValueId operand : operands_) shape = broadcast_sizes(shape, graph_[operand].shape);
    if (operands_.empty() || shape != graph_[node.outputs[0]].shape) return false;
    expr_.code.resize(result_ + 1);
    if (expr_.type() != node.as<op::Map>()->expr.type()) expr_.cast(result_, node.as<op::Map>()->expr.type());
    if (node.inputs == operands_ && node.as<op::Map>()->expr == expr_) return false;
    node.op = op::Map{std::move(expr_)};
    node.inputs = std::move(operands_);
    return true;
  }

 private:
  int32_t read(ValueId id) {
    if (const auto known = positions_.find(id); known != positions_.end()) return known->second;
    const Value& value = graph_[id];
    if (value.constant && is_scalar_constant(value)) {
      Instruction step{.function = Fn::Constant, .type = value.type};
      step.real = is_float(value.type) ? value.constant->real(0) : 0;
      step.integer = is_float(value.type) ? 0 : value.constant->integer(0);
      return emit(step);
    }
    operands_.push_back(id);
    return positions_[id] = expr_.input(std::ssize(operands_) - 1, value.logical_type());
  }

  int32_t emit(const Instruction& step) {
    const auto same = std::ranges::find_if(expr_.code, [&](const Instruction& other) {
      return other == step && std::signbit(other.real) == std::signbit(step.real);
    });
    if (same != expr_.code.end()) return same - expr_.code.begin();
    expr_.code.push_back(step);
    return std::ssize(expr_.code) - 1;
  }

  const Graph& graph_;
  Expr expr_;
  std::vector<ValueId> operands_;
  std::unordered_map<ValueId, int32_t> positions_;
  int32_t result_ = 0;
};

}  // namespace

bool merge_maps(Graph& graph, Choices& choices) {
  bool changed = false;
  for (const MapGroup& group : group_maps(graph, choices.on(kMergeMaps))) {
    if (group.members.empty()) continue;
    MergedMap merged(graph);
    for (auto id = group.members.rbegin(); id != group.members.rend(); ++id) merged.append(graph.nodes[*id]);
    changed |= merged.store(graph.nodes[group.members.front()]);
  }
  return changed;
}

}  // namespace pn::passes
