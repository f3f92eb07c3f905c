#include "cuda/lower/units.h"

#include <algorithm>

#include "graph/symbols.h"

namespace pn::cuda {
namespace {

const Knob kFuseEpilogue({.name = "cuda:fuse_epilogue",
                          .help = "Apply the activation and the residual add in the kernel that produces a layer."});
const Knob kInlineMaps({.name = "cuda:inline_maps",
                        .help = "Compute element-wise, padding and gather nodes inside the kernels that read them."});
const Knob kEliminateConcat({.name = "cuda:eliminate_concat",
                             .help = "Let readers take the parts of a concatenation or an upsampling where they lie."});
const Knob kEliminateSplit({.name = "cuda:eliminate_split", .help = "Read a slice in place, through strides."});

const Knob kStoreGated({.name = "cuda:store_gated",
                        .values = {"small", "all", "off"},
                        .is_structural = true,
                        .help = "Let squeeze and excitation store its gated image, rather than the next layer gate "
                                "what it reads."});
/// Beyond this many elements, a further trip through memory costs more than the next layer's slower loads.
constexpr int64_t kMostSmallGated = 4'000'000;

const Knob kConcurrency({.name = "cuda:concurrency",
                         .is_structural = true,
                         .help = "Run independent branches at the same time."});

/// What it takes to compute one element of a lazy value.
struct InlineCost {
  int64_t loads = 0;  // Of activations.
  int64_t work = 0;   // Instructions.
  int64_t size = 0;   // Nodes and loads written out, over all branches.
};
constexpr int64_t kMaxInlinedSize = 64;
constexpr int64_t kMaxRepeatedWork = 12;
constexpr int64_t kMostGatheringReaders = 8;

bool takes_epilogue(const Node& node) {
  return node.as<op::Conv>() || node.as<op::ConvTranspose>() || node.as<op::MatMul>() || node.as<op::PackedMatMul>() ||
         node.as<op::Pool>() || node.as<op::Reduce>() || node.as<op::Softmax>() || node.as<op::Normalize>();
}

bool may_be_lazy(const Node& node, Choices& choices) {
  if (node.as<op::Slice>()) return choices.on(kEliminateSplit);
  if (is_view(node.op) || node.as<op::Count>()) return true;
  if (node.as<op::Concat>() || node.as<op::Upsample>()) {
    return node.inputs.size() <= kMaxInlinedParts && choices.on(kEliminateConcat);
  }
  const bool per_element =
      node.as<op::Map>() || node.as<op::Pad>() || node.as<op::Gather>() || node.as<op::GatherElements>();
  return per_element && choices.on(kInlineMaps);
}

/// Whether it may be a rotary embedding: a Concat on the last axis, or a Map of one.
bool rotates(const Graph& graph, const Uses& uses, const Node& node) {
  const auto joins = [&](const Node& one) {
    return one.as<op::Concat>() && one.as<op::Concat>()->axis == graph[one.outputs[0]].rank() - 1;
  };
  return joins(node) || (node.as<op::Map>() && std::ranges::any_of(node.inputs, [&](ValueId input) {
                           return uses.producer(input) != kNone && joins(graph.nodes[uses.producer(input)]);
                         }));
}

/// Attention for many queries needs its rotated queries and keys in memory. As units, a product can take them along.
std::vector<bool> rotated_heads(const Graph& graph, const Uses& uses) {
  constexpr int64_t kFewQueries = 16;
  std::vector<bool> rotated(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!node.as<op::Attention>() || graph[node.inputs[0]].shape[2].typical() <= kFewQueries) continue;
    for (const ValueId heads : std::span(node.inputs).first(2)) {
      NodeId source = uses.producer(heads);
      while (source != kNone && is_view(graph.nodes[source].op)) source = uses.producer(graph.nodes[source].inputs[0]);
      if (source != kNone && rotates(graph, uses, graph.nodes[source])) rotated[graph.nodes[source].outputs[0]] = true;
    }
  }
  return rotated;
}

/// A product needs its input in memory, so a norm that others read unrounded had better store it in bytes too.
bool rounds_norm_for_product(const Graph& graph, const Uses& uses, const Node& node) {
  const Value& result = graph[node.outputs[0]];
  if (!node.as<op::Map>() || node.inputs.size() != 1 || !result.quantization) return false;
  NodeId source = uses.producer(node.inputs[0]);
  if (source != kNone && graph.nodes[source].as<op::Map>() && !graph.nodes[source].inputs.empty())
    source = uses.producer(graph.nodes[source].inputs[0]);
  return source != kNone && graph.nodes[source].as<op::Normalize>() &&
         std::ranges::all_of(uses.readers(node.outputs[0]),
                             [&](NodeId id) { return graph.nodes[id].as<op::MatMul>(); });
}

/// Whether it is a Map of an image, and of what two layers make of that image's global pooling.
bool applies_gates(const Graph& graph, const Uses& uses, const Node& node) {
  const auto is_gate = [&](ValueId value) {
    for (int layers = 0; uses.producer(value) != kNone && layers <= 2;) {
      const Node& source = graph.nodes[uses.producer(value)];
      if (source.as<op::Reduce>()) return layers == 2 && std::ranges::count(node.inputs, source.inputs[0]) > 0;
      const bool is_layer = source.as<op::Conv>() || source.as<op::MatMul>();
      if (source.inputs.empty() || (!is_layer && !source.as<op::Map>() && !source.as<op::Reshape>())) return false;
      layers += is_layer ? 1 : 0;
      value = source.inputs[0];
    }
    return false;
  };
  const Value& result = graph[node.outputs[0]];
  return node.as<op::Map>() && result.rank() >= 3 && std::ranges::any_of(node.inputs, [&](ValueId input) {
           return graph[input].count() != result.count() && is_gate(input);
         });
}

bool stores_gated(const Value& image, Choices& choices) {
  const std::string& which = choices.get(kStoreGated);
  return which == "all" || (which == "small" && image.count().typical() <= kMostSmallGated);
}

/// For each value, the number of costly nodes on the longest path to it.
std::vector<int64_t> value_depths(const Graph& graph) {
  std::vector<int64_t> depths(graph.values.size());
  for (const Node& node : graph.nodes) {
    int64_t depth = 0;
    for (const ValueId input : node.inputs) depth = std::max(depth, depths[input]);
    const bool costly = takes_epilogue(node) || node.as<op::Attention>() || node.as<op::TopK>();
    for (const ValueId output : node.outputs) depths[output] = depth + (costly ? 1 : 0);
  }
  return depths;
}

/// For each Map that is an epilogue, the node that it follows.
std::vector<NodeId> find_anchors(const Graph& graph, const Uses& uses, const std::vector<int64_t>& depths,
                                 Choices& choices) {
  std::vector<NodeId> anchor_of(graph.nodes.size(), kNone);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& map = graph.nodes[id];
    if (!map.as<op::Map>()) continue;
    int64_t deepest = -1;
    for (const ValueId input : map.inputs) {
      const NodeId producer = uses.producer(input);
      if (producer == kNone || !takes_epilogue(graph.nodes[producer]) || uses.only_reader(input) != id) continue;
      if (graph[input].shape != graph[map.outputs[0]].shape || depths[input] <= deepest) continue;
      if (!choices.on(kFuseEpilogue)) break;
      deepest = depths[input];
      anchor_of[id] = producer;
    }
  }
  return anchor_of;
}

/// Whether it is what maps and reshapes make of a softmax, for a product to multiply.
bool follows_softmax(const Graph& graph, const Uses& uses, ValueId value) {
  constexpr int kMostSteps = 4;
  const NodeId reader = uses.only_reader(value);
  if (reader == kNone || !graph.nodes[reader].as<op::MatMul>() || graph.nodes[reader].inputs[0] != value) return false;
  for (int step = 0; step < kMostSteps && uses.producer(value) != kNone; ++step) {
    const Node& source = graph.nodes[uses.producer(value)];
    if (source.as<op::Softmax>()) return true;
    if (source.inputs.empty() || (!source.as<op::Map>() && !source.as<op::Reshape>())) return false;
    value = source.inputs[0];
  }
  return false;
}

/// Depth first from the outputs, the deepest input first. An anchor is left out: its epilogue stands for both.
std::vector<NodeId> depth_first(const Graph& graph, const Uses& uses, const std::vector<int64_t>& depths,
                                const std::vector<NodeId>& anchor_of, const std::vector<std::vector<ValueId>>& needs,
                                bool early_outputs_first) {
  std::vector<NodeId> order;
  std::vector<bool> entered(graph.nodes.size());
  std::vector<std::pair<NodeId, bool>> stack;
  const auto push = [&](std::vector<ValueId> values) {
    // Attention's values come before its weights, so that its products and its softmax are neighbours.
    std::ranges::stable_sort(values, {},
                             [&](ValueId value) { return follows_softmax(graph, uses, value) ? -1 : depths[value]; });
    for (const ValueId value : values) {
      if (uses.producer(value) != kNone) stack.emplace_back(uses.producer(value), false);
    }
  };
  std::vector<ValueId> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Terminal& output : graph.outputs) outputs.push_back(output.value);
  push(outputs);
  if (early_outputs_first) std::ranges::reverse(stack);
  while (!stack.empty()) {
    const auto [id, finished] = stack.back();
    stack.pop_back();
    if (finished) order.push_back(id);
    if (entered[id]) continue;
    entered[id] = true;
    stack.emplace_back(id, true);
    std::vector<ValueId> inputs = needs[id];
    if (anchor_of[id] != kNone) {
      std::erase(inputs, graph.nodes[anchor_of[id]].outputs[0]);
      inputs.insert(inputs.end(), needs[anchor_of[id]].begin(), needs[anchor_of[id]].end());
    }
    push(inputs);
  }
  return order;
}

}  // namespace

int64_t instructions_of(const Node* node) {
  const auto* map = node != nullptr ? node->as<op::Map>() : nullptr;
  return map ? std::ssize(map->expr.code) - std::ssize(node->inputs) : 0;
}

bool runs_branches_together(Choices& choices) { return choices.on(kConcurrency); }

Units::Units(const Graph& graph, const Uses& uses, Choices& choices)
    : lazy_(graph.values.size()),
      ready_after_(graph.values.size(), -1),
      last_reader_(graph.values.size(), -1),
      feeds_window_(graph.values.size()),
      follows_measure_(graph.values.size()) {
  const std::vector<int64_t> depths = value_depths(graph);
  const std::vector<NodeId> anchor_of = find_anchors(graph, uses, depths, choices);
  choose_lazy(graph, uses, choices, anchor_of);
  const std::vector<std::vector<ValueId>> needs = prerequisites_of(graph);
  const std::vector<NodeId> order =
      depth_first(graph, uses, depths, anchor_of, needs, !runs_branches_together(choices));
  for (const NodeId id : order) {
    const Node& node = graph.nodes[id];
    const ValueId result = node.outputs[0];
    if (lazy_[result] != nullptr) {
      for (const ValueId input : needs[id]) ready_after_[result] = std::max(ready_after_[result], ready_after_[input]);
      continue;
    }
    if (std::ranges::all_of(node.outputs, [&](ValueId output) { return graph[output].count() == 0; })) continue;
    for (const ValueId output : node.outputs) ready_after_[output] = std::ssize(units_);
    const bool fused = anchor_of[id] != kNone;
    units_.push_back({fused ? &graph.nodes[anchor_of[id]] : &node, fused ? &node : nullptr, result});
  }
  trace_readers(graph, order);
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const bool follows = graph.nodes[id].as<op::Measure>() ||
                         std::ranges::any_of(needs[id], [&](ValueId input) { return follows_measure(input); });
    for (const ValueId output : graph.nodes[id].outputs) follows_measure_[output] = follows;
  }
}

void Units::choose_lazy(const Graph& graph, const Uses& uses, Choices& choices, const std::vector<NodeId>& anchor_of) {
  // How often each element is read, roughly: a lazy value is computed that many times.
  std::vector<double> reads(graph.values.size());
  std::vector<int64_t> readers(graph.values.size());  // Also through views.
  for (const Terminal& output : graph.outputs) reads[output.value] += 1;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const Value& result = graph[node.outputs[0]];
    const bool moves = is_view(node.op) || node.as<op::Upsample>();
    const bool selects = node.as<op::Gather>() || node.as<op::GatherElements>();
    for (const ValueId input : node.inputs) {
      const double growth =
          double(result.count().typical()) / double(std::max<int64_t>(graph[input].count().typical(), 1));
      reads[input] += moves ? growth * reads[node.outputs[0]] : node.as<op::Map>() || selects ? growth : 1;
      readers[input] += is_view(node.op) ? readers[node.outputs[0]] : 1;
    }
  }

  const std::vector<bool> rotated = rotated_heads(graph, uses);
  std::vector<InlineCost> costs(graph.values.size());
  for (size_t id = 0; id < costs.size(); ++id) costs[id] = {graph.values[id].constant ? 0 : 1, 0, 1};
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const ValueId result = node.outputs[0];
    if (anchor_of[id] != kNone || rotated[result] || !may_be_lazy(node, choices)) continue;
    if (rounds_norm_for_product(graph, uses, node)) continue;
    if (applies_gates(graph, uses, node) && stores_gated(graph[result], choices)) continue;
    const bool one_of_inputs = node.as<op::Concat>() != nullptr;
    InlineCost cost{0, instructions_of(&node), 1};
    for (const ValueId input : node.inputs) {
      cost.loads = one_of_inputs ? std::max(cost.loads, costs[input].loads) : cost.loads + costs[input].loads;
      cost.work = one_of_inputs ? std::max(cost.work, costs[input].work) : cost.work + costs[input].work;
      cost.size += costs[input].size;
    }
    const bool cheap = cost.loads <= 1 && cost.work <= kMaxRepeatedWork;
    // A launch costs more than repeating a little work on a small tensor.
    const bool small = reads[result] * double(graph[result].count().typical()) <= 32768 && cost.loads <= 4;
    if (cost.size > kMaxInlinedSize) continue;
    // Each would wait for the index and then for the element, as all layers do for their rotary angles.
    if (node.as<op::Gather>() && readers[result] > kMostGatheringReaders) continue;
    if (!is_view(node.op) && (uses.is_output(result) || (reads[result] > 1.5 && !cheap && !small))) continue;
    lazy_[result] = &node;
    costs[result] = cost;
  }
}

void Units::trace_readers(const Graph& graph, const std::vector<NodeId>& order) {
  for (const Terminal& output : graph.outputs) last_reader_[output.value] = std::ssize(units_);
  for (int64_t position = 0; position < std::ssize(units_); ++position) {
    for (const Node* node : {units_[position].anchor, units_[position].epilogue}) {
      if (node == nullptr) continue;
      for (const ValueId input : node->inputs) last_reader_[input] = std::max(last_reader_[input], position);
      if (node->as<op::Conv>() || node->as<op::ConvTranspose>() || node->as<op::Pool>()) {
        feeds_window_[node->inputs[0]] = true;
      }
    }
  }
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const Node& node = graph.nodes[*id];
    const ValueId result = node.outputs[0];
    if (lazy_[result] == nullptr) continue;
    const bool keeps_axes = !node.as<op::Reshape>() && !node.as<op::Transpose>();
    for (const ValueId input : node.inputs) {
      last_reader_[input] = std::max(last_reader_[input], last_reader_[result]);
      if (keeps_axes && feeds_window_[result] && graph[input].rank() == graph[result].rank())
        feeds_window_[input] = true;
    }
  }
}

}  // namespace pn::cuda
