// Layers that read one input in the same way, such as a transformer's Q, K and V, become one wider layer and slices of
// it. They must also have the same epilogue, which stays next to the merged layer.
#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "reference/evaluate.h"

namespace pn::passes {
namespace {

const Knob kMergeSiblings({.name = "merge_siblings",
                           .per_site = true,
                           .help = "Run convolutions or matrix products that share an input as one wider layer."});

struct Sibling {
  const Node* product = nullptr;
  const Node* epilogue = nullptr;  // A Map of the product and constants for each channel, if it has one.

  ValueId result = kNone;
};

int64_t channel_axis(const Graph& graph, const Node& product) {
  return product.as<op::Conv>() ? 1 : graph[product.outputs[0]].rank() - 1;
}

bool is_plain_constant(const Value& value) { return value.constant && !value.quantization && value.count() != 0; }

std::optional<Sibling> as_sibling(const Graph& graph, const Uses& uses, const Node& node) {
  const auto* conv = node.as<op::Conv>();
  if (conv ? conv->groups != 1 : !node.as<op::MatMul>() || graph[node.inputs[1]].rank() != 2) return std::nullopt;
  if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                   [&](ValueId id) { return is_plain_constant(graph[id]); })) {
    return std::nullopt;
  }
  const NodeId reader = uses.only_reader(node.outputs[0]);
  if (reader == kNone || !graph.nodes[reader].as<op::Map>()) return Sibling{&node, nullptr, node.outputs[0]};
  const Sizes& shape = graph[node.outputs[0]].shape;
  const int64_t axis = channel_axis(graph, node);
  const auto is_mergeable = [&](ValueId id) {
    const Value& value = graph[id];
    return id == node.outputs[0] ||
           (is_plain_constant(value) && value.rank() <= std::ssize(shape) && value.count() == shape[axis] &&
            with_rank(value.shape, std::ssize(shape))[axis] == shape[axis]);
  };
  if (!std::ranges::all_of(graph.nodes[reader].inputs, is_mergeable)) return std::nullopt;
  return Sibling{&node, &graph.nodes[reader], graph.nodes[reader].outputs[0]};
}

/// Equal for siblings that can merge.
std::string family_key(const Graph& graph, const Sibling& sibling) {
  const Node& product = *sibling.product;
  const Value& weights = graph[product.inputs[1]];
  Writer key;
  key(product.inputs[0], product.op, graph[sibling.result].type, weights.type, graph[product.inputs.back()].type,
      Sizes(weights.shape.begin() + 2, weights.shape.end()).numbers());
  if (sibling.epilogue) {
    key(sibling.epilogue->op);
    for (const ValueId input : sibling.epilogue->inputs) key(input == product.outputs[0], graph[input].rank());
  }
  return key.take();
}

/// A MatMul without a bias can join those that have one. The new Map is dropped again if it does not.
Sibling with_zero_bias(Graph& graph, Sibling sibling) {
  const Value& product = graph[sibling.result];
  const ValueId zeros = graph.add_constant(Tensor(product.logical_type(), {product.shape.back().number()}));
  graph[graph.apply(Fn::Add, {sibling.result, zeros}, sibling.product->name + "/Bias")].name = product.name;
  sibling.epilogue = &graph.nodes.back();
  return sibling;
}

ValueId joined_constants(Graph& graph, const std::vector<Sibling>& family, const Node* Sibling::*node, size_t operand,
                         int64_t axis) {
  std::vector<Tensor> parts;
  parts.reserve(family.size());
  for (const Sibling& sibling : family)
    parts.push_back(graph[(sibling.*node)->inputs[operand]].constant.value_or(Tensor()));
  return graph.add_constant(reference::evaluate(op::Concat{axis}, parts)[0]);
}

void merge_family(Graph& graph, const std::vector<Sibling>& family) {
  const Node& product = *family[0].product;
  const int64_t axis = channel_axis(graph, product);
  const auto name_after = [&](ValueId merged, const Node* Sibling::*node) {
    graph[merged].type = graph[(family[0].*node)->outputs[0]].type;
    graph[merged].name.clear();
    for (const Sibling& sibling : family) graph[merged].name += graph[(sibling.*node)->outputs[0]].name + "+";
    graph.nodes.back().name = (family[0].*node)->name;
  };
  std::vector<ValueId> operands = product.inputs;
  for (size_t i = 1; i < operands.size(); ++i) {
    operands[i] = joined_constants(graph, family, &Sibling::product, i, product.as<op::Conv>() ? 0 : 1);
  }
  ValueId merged = graph.add(product.op, operands);
  name_after(merged, &Sibling::product);
  if (const Node* epilogue = family[0].epilogue) {
    operands = epilogue->inputs;
    for (size_t i = 0; i < operands.size(); ++i) {
      const int64_t own_axis = axis - graph[merged].rank() + graph[operands[i]].rank();
      operands[i] =
          operands[i] == product.outputs[0] ? merged : joined_constants(graph, family, &Sibling::epilogue, i, own_axis);
    }
    merged = graph.add(epilogue->op, operands);
    name_after(merged, &Sibling::epilogue);
  }
  op::Slice slice{Shape(graph[merged].rank(), 0), Shape(graph[merged].rank(), 1)};
  for (const Sibling& sibling : family) {
    slice.shape = graph[sibling.result].shape;
    const ValueId part = graph.add(slice, {merged}, sibling.product->name + "/Slice");
    graph[part].name = graph[sibling.result].name;
    graph.replace(sibling.result, part);
    slice.starts[axis] += slice.shape[axis];
  }
}

}  // namespace

bool merge_siblings(Graph& graph, Choices& choices) {
  // Kernels move whole vectors of channels, so each slice should start on one.
  constexpr int64_t kChannelVector = 8;
  const Uses uses(graph);
  std::map<std::string, size_t> positions;
  std::vector<std::vector<Sibling>> families;
  for (const Node& node : graph.nodes) {
    const auto sibling = as_sibling(graph, uses, node);
    if (!sibling || !graph[node.outputs[0]].shape[channel_axis(graph, node)].is_multiple_of(kChannelVector)) continue;
    const size_t position = positions.emplace(family_key(graph, *sibling), families.size()).first->second;
    families.resize(positions.size());
    families[position].push_back(*sibling);
  }
  bool changed = false;
  for (std::vector<Sibling>& family : families) {
    if (family.size() > 1 || family[0].epilogue || !family[0].product->as<op::MatMul>()) continue;
    const Sibling biased = with_zero_bias(graph, family[0]);
    changed = true;
    if (const auto found = positions.find(family_key(graph, biased)); found != positions.end()) {
      families[found->second].push_back(biased);
    }
  }
  for (const std::vector<Sibling>& family : families) {
    if (family.size() < 2 || !choices.on(kMergeSiblings, family[0].product->name)) continue;
    merge_family(graph, family);
    changed = true;
  }
  return changed;
}

}  // namespace pn::passes
