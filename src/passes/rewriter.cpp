#include "passes/rewriter.h"

#include <algorithm>
#include <numeric>

#include "reference/evaluate.h"

namespace pn::passes {

bool Rewriter::sweep(Graph& graph, std::string_view tag, const Rule& rule) {
  Rewriter rewriter(graph, tag);
  std::vector<NodeId> waiting(graph.nodes.size());
  std::iota(waiting.rbegin(), waiting.rend(), 0);
  std::vector<NodeId> visited;
  while (!waiting.empty()) {
    const NodeId id = visited.emplace_back(waiting.back());
    waiting.pop_back();
    const NodeId first_new = std::ssize(graph.nodes);
    rewriter.visit(id, rule);
    for (NodeId added = std::ssize(graph.nodes); added-- > first_new;) waiting.push_back(added);
  }
  if (!rewriter.changed_) return false;
  // New nodes take the place of the one that they replace, so that the model's own order of work survives.
  std::deque<Node> in_order;
  for (const NodeId id : visited) in_order.push_back(std::move(graph.nodes[id]));
  graph.nodes = std::move(in_order);
  return true;
}

Rewriter::Rewriter(Graph& graph, std::string_view tag)
    : graph_(graph),
      tag_(tag),
      producers_(graph.values.size(), kNone),
      uses_(graph.values.size()),
      replacements_(graph.values.size(), kNone) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) ++uses_[input];
    for (const ValueId output : graph.nodes[id].outputs) producers_[output] = id;
    // Other nodes may need only its symbols.
    if (!symbols_defined_by(graph.nodes[id].op).empty()) ++uses_[graph.nodes[id].outputs[0]];
  }
  for (const Terminal& output : graph.outputs) ++uses_[output.value];
}

void Rewriter::visit(NodeId id, const Rule& rule) {
  Node& node = graph_.nodes[id];
  if (!is_live(node)) return;
  for (ValueId& input : node.inputs) input = resolved(input);
  current_ = &node;
  first_new_value_ = std::ssize(graph_.values);
  const NodeId first_new_node = std::ssize(graph_.nodes);
  const ValueId result = rule(*this, node);
  if (result != kNone) replace(node.outputs[0], result);
  for (NodeId added = first_new_node; added < std::ssize(graph_.nodes); ++added) {
    Node& fresh = graph_.nodes[added];
    if (!fresh.name.empty()) continue;
    fresh.name = fresh.outputs[0] == result ? node.name : fmt::format("{}/{}", node.name, name_of(fresh.op));
  }
}

const Node* Rewriter::producer(ValueId value) const {
  return producers_[value] == kNone ? nullptr : &graph_.nodes[producers_[value]];
}

const Node* Rewriter::made_by(ValueId value, Fn function) const {
  const Node* node = producer(value);
  return node && function_of(*node) == function ? node : nullptr;
}

const Tensor* Rewriter::constant(ValueId value) const {
  const Value& held = graph_[value];
  return held.constant && !held.quantization ? &*held.constant : nullptr;
}

std::optional<double> Rewriter::scalar(ValueId value) const {
  const Tensor* tensor = constant(value);
  if (!tensor || tensor->count() != 1 || !is_float(tensor->type())) return std::nullopt;
  return tensor->real(0);
}

const op::Count* Rewriter::counted(ValueId value) const {
  while (const Node* reshape = made_by<op::Reshape>(value)) value = reshape->inputs[0];
  const Node* node = producer(value);
  return node ? node->as<op::Count>() : nullptr;
}

ValueId Rewriter::add(Op op, std::vector<ValueId> operands, const std::string& name) {
  return adopt(graph_.add(std::move(op), std::move(operands)), name);
}

ValueId Rewriter::apply(Fn function, const std::vector<ValueId>& operands) {
  return adopt(graph_.apply(function, operands), {});
}

ValueId Rewriter::add_constant(Tensor tensor) {
  const ValueId value = graph_.add_constant(std::move(tensor));
  return adopt(value, {});
}

ValueId Rewriter::adopt(ValueId result, const std::string& name) {
  changed_ = true;
  const bool computed = !graph_[result].constant;
  if (computed) graph_.nodes.back().name = name;
  producers_.resize(graph_.values.size(), computed ? std::ssize(graph_.nodes) - 1 : kNone);
  uses_.resize(graph_.values.size());
  replacements_.resize(graph_.values.size(), kNone);
  // Calibration knows values by name, so a name must say where the contents came from, whatever the route.
  for (ValueId value = result; value < std::ssize(graph_.values); ++value) {
    graph_[value].name = fmt::format("{}/{}{}", graph_[current_->outputs[0]].name, tag_, value - first_new_value_);
  }
  return result;
}

ValueId Rewriter::columns_of(ValueId constant, const Size& first, const Size& count) {
  const int64_t rank = graph_[constant].rank();
  op::Slice columns{Shape(rank, 0), Shape(rank, 1), shape(constant)};
  columns.starts.back() = first;
  columns.shape.back() = count;
  return add_constant(reference::evaluate(columns, {*this->constant(constant)})[0]);
}

ValueId Rewriter::reshape(ValueId value, Sizes to) {
  if (shape(value) == to) return value;
  if (constant(value) && to.are_numbers()) return add_constant(constant(value)->reshaped(to.numbers()));
  return add(op::Reshape{std::move(to)}, {value});
}

ValueId Rewriter::broadcast(ValueId value, Sizes to) {
  if (graph_[value].count() == element_count(to) && element_count(to) != 0) return reshape(value, std::move(to));
  return shape(value) == to ? value : add(op::Broadcast{std::move(to)}, {value});
}

ValueId Rewriter::cast(ValueId value, DType type) {
  if (graph_[value].logical_type() == type) return value;
  Expr expr;
  expr.cast(expr.input(0, graph_[value].logical_type()), type);
  return add(op::Map{std::move(expr)}, {value});
}

void Rewriter::replace(ValueId old_value, ValueId new_value) {
  new_value = cast(new_value, graph_[old_value].logical_type());
  if (new_value >= first_new_value_) graph_[new_value].name = graph_[old_value].name;
  graph_.replace(old_value, new_value);
  const int64_t count = uses_[old_value];
  add_uses(new_value, count);
  add_uses(old_value, -count);
  replacements_[old_value] = new_value;
  changed_ = true;
}

ValueId Rewriter::resolved(ValueId value) const {
  while (replacements_[value] != kNone) value = replacements_[value];
  return value;
}

bool Rewriter::is_live(const Node& node) const {
  return std::ranges::any_of(node.outputs, [&](ValueId output) { return uses_[output] > 0; });
}

/// Only a live node counts as a use of its operands.
void Rewriter::add_uses(ValueId value, int64_t change) {
  std::vector<std::pair<ValueId, int64_t>> changes{{value, change}};
  while (!changes.empty()) {
    const auto [id, amount] = changes.back();
    changes.pop_back();
    const Node* node = producer(id);
    const bool was_live = node && is_live(*node);
    uses_[id] += amount;
    if (!node || is_live(*node) == was_live) continue;
    for (const ValueId input : node->inputs) changes.emplace_back(resolved(input), was_live ? -1 : 1);
  }
}

Fn function_of(const Node& node) {
  const auto* map = node.as<op::Map>();
  if (!map) return Fn::Input;
  const std::vector<Instruction>& code = map->expr.code;
  const int arity = arity_of(code.back().function);
  if (arity != std::ssize(node.inputs) || arity + 1 != std::ssize(code)) return Fn::Input;
  for (int i = 0; i < arity; ++i) {
    if (code[i].function != Fn::Input || code[i].integer != i || code.back().operands[i] != i) return Fn::Input;
  }
  return code.back().function;
}

bool commutes(Fn function) {
  constexpr Fn kCommuting[] = {Fn::Add, Fn::Mul, Fn::Min, Fn::Max, Fn::And, Fn::Or, Fn::Xor, Fn::Equal};
  return std::ranges::count(kCommuting, function) > 0;
}

bool is_product(const Node& node) {
  return node.as<op::Conv>() || node.as<op::ConvTranspose>() || node.as<op::MatMul>() || node.as<op::PackedMatMul>();
}

bool has_tactic(const std::string& layer, Choices& choices) {
  const Knob* tactic = find_knob("cuda:tactic");
  return tactic != nullptr && choices.overrides(*tactic, layer);
}

Shape identity_order(int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Shape inverse_order(const Shape& order) {
  Shape inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

Sizes with_rank(Sizes shape, int64_t rank) {
  shape.insert(shape.begin(), rank - std::ssize(shape), 1);
  return shape;
}

}  // namespace pn::passes
