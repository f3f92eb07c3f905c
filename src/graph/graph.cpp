#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/symbols.h"

namespace pn {
namespace {

/// The nodes that the outputs need, each after its operands, and otherwise in their present order.
std::vector<NodeId> needed_in_order(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<std::vector<ValueId>> prerequisites = prerequisites_of(graph);
  enum class State : uint8_t { Unneeded, Needed, Open, Placed };
  std::vector<State> states(graph.nodes.size(), State::Unneeded);
  std::vector<NodeId> stack;
  const auto need = [&](ValueId value) {
    const NodeId producer = uses.producer(value);
    if (producer == kNone || states[producer] != State::Unneeded) return;
    states[producer] = State::Needed;
    stack.push_back(producer);
  };
  for (const Terminal& output : graph.outputs) need(output.value);
  while (!stack.empty()) {
    const NodeId id = stack.back();
    stack.pop_back();
    for (const ValueId input : prerequisites[id]) need(input);
  }

  std::vector<NodeId> order;
  for (NodeId root = 0; root < std::ssize(graph.nodes); ++root) {
    if (states[root] == State::Needed) stack.push_back(root);
    while (!stack.empty()) {
      const NodeId id = stack.back();
      if (states[id] != State::Needed) {
        if (states[id] == State::Open) order.push_back(id);
        states[id] = State::Placed;
        stack.pop_back();
        continue;
      }
      states[id] = State::Open;
      const std::vector<ValueId>& operands = prerequisites[id];
      for (auto operand = operands.rbegin(); operand != operands.rend(); ++operand) {
        const NodeId producer = uses.producer(*operand);
        if (producer == kNone || states[producer] == State::Placed) continue;
        if (states[producer] == State::Open) PN_BUG("a rewrite made a cycle through {}", graph.nodes[id].name);
        stack.push_back(producer);
      }
    }
  }
  return order;
}

}  // namespace

ValueId Graph::add_input(const std::string& name, DType type, Sizes shape) {
  (void)shape.count();  // Refuses what is too large.
  values.push_back({.name = name, .type = type, .shape = std::move(shape)});
  inputs.push_back({name, static_cast<ValueId>(values.size()) - 1});
  return inputs.back().value;
}

ValueId Graph::add_constant(Tensor tensor, std::string name) {
  values.push_back({.name = std::move(name), .type = tensor.type(), .shape = tensor.shape()});
  values.back().constant = std::move(tensor);
  return static_cast<ValueId>(values.size()) - 1;
}

void Graph::add_output(std::string name, ValueId value) { outputs.push_back({std::move(name), value}); }

ValueId Graph::add(Op op, std::vector<ValueId> operands, const std::string& name, std::vector<Condition>* needed) {
  std::vector<TensorType> results = infer_outputs(op, types_of(operands), needed);
  Node node{unique_name(name.empty() ? std::string(name_of(op)) : name), std::move(op), std::move(operands)};
  for (TensorType& result : results) {
    Value value{.name = node.name, .type = result.type, .shape = std::move(result.shape)};
    if (!node.outputs.empty()) value.name += fmt::format(":{}", node.outputs.size());
    if (is_view(node.op)) {
      value.type = values[node.inputs[0]].type;
      value.quantization = values[node.inputs[0]].quantization;
    }
    node.outputs.push_back(static_cast<ValueId>(values.size()));
    values.push_back(std::move(value));
  }
  nodes.push_back(std::move(node));
  return nodes.back().outputs[0];
}

ValueId Graph::apply(Fn function, const std::vector<ValueId>& operands, const std::string& name) {
  PN_CHECK(std::ssize(operands) == arity_of(function));
  Expr expr;
  std::array<int32_t, 3> read{-1, -1, -1};
  for (int i = 0; i < std::ssize(operands); ++i) read[i] = expr.input(i, values[operands[i]].logical_type());
  expr.apply(function, read[0], read[1], read[2]);
  return add(op::Map{std::move(expr)}, operands, name.empty() ? std::string(name_of(function)) : name);
}

void Graph::replace(ValueId old_value, ValueId new_value) {
  PN_CHECK(values[old_value].shape.typical() == values[new_value].shape.typical());
  if (old_value != new_value) replacements_[old_value] = new_value;
}

void Graph::tidy() {
  const auto resolve = [&](ValueId& id) {
    const ValueId start = id;
    for (auto next = replacements_.find(id); next != replacements_.end(); next = replacements_.find(id)) {
      id = next->second;
      PN_CHECK(id != start);
    }
    if (id != start) replacements_[start] = id;
  };
  for (Node& node : nodes) std::ranges::for_each(node.inputs, resolve);
  for (Terminal& output : outputs) resolve(output.value);
  replacements_.clear();

  std::deque<Value> kept_values;
  std::deque<Node> kept_nodes;
  std::vector<ValueId> new_ids(values.size(), kNone);
  const auto keep = [&](ValueId& id) {
    if (new_ids[id] == kNone) {
      new_ids[id] = static_cast<ValueId>(kept_values.size());
      kept_values.push_back(std::move(values[id]));
    }
    id = new_ids[id];
  };
  const std::vector<NodeId> order = needed_in_order(*this);
  for (Terminal& input : inputs) keep(input.value);
  name_uses_.clear();
  for (const NodeId id : order) {
    Node& node = kept_nodes.emplace_back(std::exchange(nodes[id], {}));
    std::ranges::for_each(node.inputs, keep);
    std::ranges::for_each(node.outputs, keep);
    node.name = unique_name(node.name);
  }
  for (Terminal& output : outputs) keep(output.value);
  // Nothing will give a value to the symbols of a node that is dropped.
  for (const Node& node : nodes) {
    for (const Size& dropped : node.outputs.empty() ? Sizes() : symbols_defined_by(node.op)) {
      std::erase_if(conditions, [&](const Condition& condition) {
        return std::ranges::find_first_of(condition.left.symbols(), dropped.symbols()) !=
                   condition.left.symbols().end() ||
               std::ranges::find_first_of(condition.right.symbols(), dropped.symbols()) !=
                   condition.right.symbols().end();
      });
    }
  }
  values = std::move(kept_values);
  nodes = std::move(kept_nodes);
}

void Graph::validate() const {
  std::vector<bool> ready(values.size());
  const auto require = [](bool holds, const std::string& name, std::string_view problem) {
    if (!holds) fail("The graph is inconsistent at '{}': {}.", name, problem);
  };
  const auto define = [&](ValueId id, const std::string& name) {
    require(size_t(id) < values.size() && !ready[id], name, "a value is missing or written twice");
    ready[id] = true;
  };
  const auto read = [&](ValueId id, const std::string& name) {
    require(size_t(id) < values.size() && ready[id], name, "a value is read before it is written");
  };
  for (ValueId id = 0; id < std::ssize(values); ++id) {
    const Value& value = values[id];
    require(value.count().high() >= 0 && size_of(value.type) > 0, value.name, "it has no size");
    if (const auto& quantization = value.quantization; quantization && quantization->scales.size() != 1) {
      require(size_t(quantization->axis) < value.shape.size() &&
                  value.shape[quantization->axis] == quantization->scales.size(),
              value.name, "its scales do not fit it");
    }
    if (!value.constant) continue;
    require(value.constant->type() == value.type && value.shape == value.constant->shape(), value.name,
            "its data has another type or shape");
    ready[id] = true;
  }
  for (const Terminal& input : inputs) define(input.value, input.name);
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) read(input, node.name);
    const std::vector<TensorType> expected = infer_outputs(node.op, types_of(node.inputs));
    require(expected.size() == node.outputs.size(), node.name, "it has the wrong number of outputs");
    for (size_t i = 0; i < expected.size(); ++i) {
      define(node.outputs[i], node.name);
      const Value& output = values[node.outputs[i]];
      require(output.shape.typical() == expected[i].shape.typical(), node.name, "an output has the wrong shape");
      require(is_float(expected[i].type) ? is_float(output.logical_type()) : output.logical_type() == expected[i].type,
              node.name, "an output has the wrong type");
      require(!is_view(node.op) || (output.type == values[node.inputs[0]].type &&
                                    output.quantization == values[node.inputs[0]].quantization),
              node.name, "a view changes its input's storage");
    }
  }
  for (const Terminal& output : outputs) read(output.value, output.name);
}

std::string Graph::text() const {
  std::string text;
  for (const Node& node : nodes) {
    std::vector<std::string> operands;
    for (const ValueId id : node.inputs) {
      operands.push_back(values[id].constant ? "const " + shape_text(values[id].shape) : fmt::format("%{}", id));
    }
    const Value& first = values[node.outputs[0]];
    const auto* map = node.as<op::Map>();
    text += fmt::format("%{} = {}{}({}) : {} {}  # {}\n", fmt::join(node.outputs, ", %"), name_of(node.op),
                        map ? "[" + map->expr.text() + "]" : "", fmt::join(operands, ", "), name_of(first.type),
                        shape_text(first.shape), node.name);
  }
  return text;
}

std::vector<Tensor> Graph::with_fallbacks(std::vector<Tensor> given) const {
  if (given.size() + optional_inputs.size() != inputs.size()) return given;
  for (const OptionalInput& input : optional_inputs) given.push_back(input.fallback);
  return given;
}

void Graph::write(Writer& writer) const {
  if (writer.format() != ArchiveFormat::Format1) return writer(values, nodes, inputs, outputs, conditions);
  writer(uint64_t{values.size()}, uint64_t{nodes.size()}, inputs, outputs);
  for (const Value& value : values) writer(value);
  for (const Node& node : nodes) writer(node);
}

Graph Graph::read(Reader& reader) {
  Graph graph;
  if (reader.format() == ArchiveFormat::Format1) {
    uint64_t value_count = 0;
    uint64_t node_count = 0;
    reader(value_count, node_count, graph.inputs, graph.outputs);
    while (graph.values.size() < value_count) graph.values.push_back(reader.read<Value>());
    while (graph.nodes.size() < node_count) graph.nodes.push_back(reader.read<Node>());
  } else {
    reader(graph.values, graph.nodes, graph.inputs, graph.outputs, graph.conditions);
  }
  for (const Node& node : graph.nodes) graph.name_uses_.emplace(node.name, 1);
  graph.validate();
  return graph;
}

std::vector<SizedPort> Graph::ports(const std::vector<Terminal>& terminals) const {
  std::vector<SizedPort> result;
  result.reserve(terminals.size());
  for (const auto& [name, id] : terminals) result.push_back({name, values[id].type, values[id].shape});
  return result;
}

std::vector<TensorType> Graph::types_of(const std::vector<ValueId>& ids) const {
  std::vector<TensorType> types;
  types.reserve(ids.size());
  for (const ValueId id : ids) types.push_back({values[id].logical_type(), values[id].shape});
  return types;
}

std::string Graph::unique_name(const std::string& wanted) {
  std::string name = wanted;
  while (!name_uses_.emplace(name, 1).second) name = fmt::format("{}.{}", wanted, name_uses_[wanted]++);
  return name;
}

Uses::Uses(const Graph& graph)
    : producers_(graph.values.size(), kNone), readers_(graph.values.size()), is_output_(graph.values.size()) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId output : graph.nodes[id].outputs) producers_[output] = id;
    for (const ValueId input : graph.nodes[id].inputs) {
      if (readers_[input].empty() || readers_[input].back() != id) readers_[input].push_back(id);
    }
  }
  for (const Terminal& output : graph.outputs) is_output_[output.value] = true;
}

}  // namespace pn
