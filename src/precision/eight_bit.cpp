#include "precision/eight_bit.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "precision/own_grids.h"
#include "precision/weights.h"

namespace pn::precision {
namespace {

/// Each element of its output is an element of an input, so they can all share a grid.
bool only_moves(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  const auto* pad = node.as<op::Pad>();
  return node.as<op::Concat>() || node.as<op::Upsample>() || (pool && pool->combine == op::Combine::Max) ||
         (pad && pad->value == 0);
}

/// b + (W - rounded W) mean(x): rounding the weights then leaves the output's mean where it was.
Tensor corrected_bias(const Tensor& bias, const Tensor& exact, const Tensor& rounded, const Statistics& input) {
  const Shape& shape = exact.shape();
  const int64_t taps = exact.count() / (shape[0] * shape[1]);
  const int64_t filters_in_group = shape[0] / (std::ssize(input.channel_sums) / shape[1]);
  const std::span<const float> before = exact.as<float>();
  const std::span<const float> after = rounded.as<float>();
  Tensor result(DType::F32, bias.shape());
  for (int64_t filter = 0, i = 0; filter < shape[0]; ++filter) {
    double shift = 0;
    for (int64_t channel = 0; channel < shape[1]; ++channel) {
      const double sum = input.channel_sums[filter / filters_in_group * shape[1] + channel];
      for (const int64_t end = i + taps; i < end; ++i) shift += (before[i] - after[i]) * sum;
    }
    result.set_real(filter, bias.real(filter) + (std::isfinite(shift) ? shift / input.channel_count : 0));
  }
  return result;
}

void store_on(Value& value, const Grid& grid) {
  value.type = grid.type;
  value.quantization = grid.quantization();
}

class EightBitStorage {
 public:
  EightBitStorage(Graph& graph, const Owners& owners, const std::vector<Layer>& layers, const Measurements& measured,
                  const std::vector<std::optional<Grid>>& own, const EightBitSettings& settings)
      : graph_(graph),
        owners_(owners),
        measured_(measured),
        own_(own),
        settings_(settings),
        uses_(graph),
        layer_types_(graph.nodes.size(), DType::F32),
        groups_(graph.values.size(), kNone) {
    for (const Layer& layer : layers) layer_types_[layer.node] = layer.type;
  }

  void choose() {
    store_on_own_grids();
    for (NodeId id = std::ssize(layer_types_); id-- > 0;) {
      if (is_eight_bit(layer_types_[id])) enlist(owners_[graph_.nodes[id].inputs[0]], layer_types_[id]);
    }
    store_groups();
    relabel_views(graph_);
    for (NodeId id = 0; id < std::ssize(layer_types_); ++id) {
      if (is_eight_bit(layer_types_[id])) finish_layer(graph_.nodes[id], layer_types_[id]);
    }
    graph_.tidy();
    relabel_views(graph_);
  }

 private:
  [[nodiscard]] bool reads_as(const Owners::Read& read, DType type) const {
    return layer_types_[read.node] == type && read.operand == 0;
  }

  /// Whether it only rounds an 8-bit convolution's sums, for a residual add to read.
  [[nodiscard]] bool is_shortcut(const Node& node, DType type) const {
    const NodeId writer = node.as<op::Map>() && node.inputs.size() == 1 ? uses_.producer(node.inputs[0]) : kNone;
    const NodeId reader = uses_.only_reader(node.outputs[0]);
    return writer != kNone && graph_.nodes[writer].as<op::Conv>() && layer_types_[writer] == type && reader != kNone &&
           graph_.nodes[reader].as<op::Map>();
  }

  /// A Q/DQ model's values lose nothing on their own grids.
  void store_on_own_grids() {
    for (ValueId id = 0; id < std::ssize(own_); ++id) {
      const std::optional<Grid>& grid = own_[id];
      if (!grid || owners_[id] != id || owners_.is_terminal(id)) continue;
      const DType type = is_float(grid->type) ? grid->type : DType::I8;
      const auto& reads = owners_.reads(id);
      const auto suits = [&](const auto& read) { return reads_as(read, type); };
      const auto objects = [&](const auto& read) { return is_layer(graph_.nodes[read.node]) && !suits(read); };
      const auto gains = [&](const auto& read) { return suits(read) || only_moves(graph_.nodes[read.node]); };
      Node& node = graph_.nodes[uses_.producer(id)];
      if (std::ranges::any_of(reads, objects) || (std::ranges::none_of(reads, gains) && !is_shortcut(node, type)))
        continue;
      store_on(graph_[id], *grid);
      // Any other Map may be computed where it is read and never stored, so it must go on rounding.
      const bool suits_all = std::ranges::all_of(reads, suits);
      const bool is_stored = suits_all || std::ranges::any_of(node.inputs, [&](ValueId input) {
                               return uses_.producer(input) != kNone && is_layer(graph_.nodes[uses_.producer(input)]);
                             });
      if (!node.as<op::Map>() || !is_stored || !drop_own_rounding(node, *grid, suits_all)) continue;
      // The node before a plain copy can write the grid itself.
      const NodeId writer = uses_.producer(node.inputs[0]);
      if (writer == kNone || uses_.only_reader(node.inputs[0]) == kNone) continue;
      if (!is_layer(graph_.nodes[writer]) && !std::ranges::all_of(reads, suits)) continue;
      if (is_view(graph_.nodes[writer].op) || graph_[node.inputs[0]].quantization) continue;
      store_on(graph_[node.inputs[0]], *grid);
      graph_.replace(id, node.inputs[0]);
    }
  }

  /// Whether all readers can live with the value in 8 bits. Convolutional networks tolerate a quantised residual; a
  /// transformer's residual stream does not.
  [[nodiscard]] bool may_store(ValueId owner, DType type) const {
    if (owners_.is_terminal(owner) || !measured_[owner] || own_[owner]) return false;
    const auto& reads = owners_.reads(owner);
    const bool feeds_matmul =
        std::ranges::any_of(reads, [&](const auto& read) { return graph_.nodes[read.node].template as<op::MatMul>(); });
    return std::ranges::all_of(reads, [&](const auto& read) {
      return reads_as(read, type) || (!feeds_matmul && !is_layer(graph_.nodes[read.node]));
    });
  }

  ValueId group_of(ValueId member) {
    while (groups_[member] != member) member = groups_[member] = groups_[groups_[member]];
    return member;
  }

  /// Marks an owner for 8 bits, along with whatever is moved into it.
  void enlist(ValueId first, DType type) {
    if (groups_[first] != kNone || !may_store(first, type)) return;
    groups_[first] = first;
    for (std::vector<ValueId> waiting{first}; !waiting.empty();) {
      const ValueId owner = waiting.back();
      waiting.pop_back();
      members_.emplace_back(owner, type);
      const Node& writer = graph_.nodes[uses_.producer(owner)];
      if (!only_moves(writer) || (writer.as<op::Concat>() && !settings_.share_grids)) continue;
      for (const ValueId input : writer.inputs) {
        const ValueId part = owners_[input];
        if (type != DType::I8 || !may_store(part, type)) continue;
        if (groups_[part] == kNone) waiting.push_back(groups_[part] = part);
        groups_[group_of(part)] = group_of(owner);
      }
    }
  }

  void store_groups() {
    std::map<ValueId, Range> ranges;
    for (const auto& [owner, type] : members_) {
      const Range own = calibrated_range(*measured_[owner], settings_.calibrator, settings_.input_type(type));
      Range& range = ranges[group_of(owner)];
      range = {std::min(range.low, own.low), std::max(range.high, own.high)};
    }
    for (const auto& [owner, type] : members_) {
      store_on(graph_[owner], grid_over(ranges[group_of(owner)], settings_.input_type(type)));
    }
  }

  void finish_layer(Node& layer, DType type) {
    const ValueId input = layer.inputs[0];
    const std::optional<Grid>& own = own_[input];
    quantize_weights(graph_, layer, type, settings_.correct_bias && !own ? measured_[input] : nullptr);
    const DType storage = settings_.input_type(type);
    if (graph_[input].quantization && graph_[input].type == storage) return;
    const auto [copy, is_new] = copies_.try_emplace({input, storage});
    if (is_new) {
      Expr identity;
      identity.input(0, DType::F32);
      copy->second = graph_.add(op::Map{identity}, {input}, layer.name + "/Quantize");
      store_on(graph_[copy->second],
               own ? *own : grid_over(calibrated_range(*measured_[input], settings_.calibrator, storage), storage));
    }
    layer.inputs[0] = copy->second;
  }

  Graph& graph_;
  const Owners& owners_;
  const Measurements& measured_;
  const std::vector<std::optional<Grid>>& own_;
  const EightBitSettings& settings_;
  const Uses uses_;
  std::vector<DType> layer_types_;
  std::vector<ValueId> groups_;  // A union-find forest of the owners that share a grid.
  std::vector<std::pair<ValueId, DType>> members_;
  std::map<std::pair<ValueId, DType>, ValueId> copies_;
};

}  // namespace

bool has_eight_bit_form(const Graph& graph, const Node& layer, DType type) {
  const Value& weights = graph[layer.inputs[1]];
  if (!weights.constant || weights.count() == 0 || graph[layer.inputs[0]].constant) return false;
  if (layer.as<op::MatMul>()) return weights.rank() == 2;
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr) return false;
  const int64_t depth = weights.shape[1].typical();
  return conv->groups == 1 || depth >= kFewestChannels || (type == DType::I8 && depth == 1);
}

void quantize_weights(Graph& graph, Node& layer, DType type, const Statistics* input, bool as_numbers) {
  const Tensor exact = graph[layer.inputs[1]].constant.value_or(Tensor());
  const QuantizedWeights rounded = quantized(exact, layer.as<op::Conv>() ? 0 : 1, type);
  layer.inputs[1] = graph.add_constant(as_numbers ? rounded.numbers() : rounded.steps, graph[layer.inputs[1]].name);
  if (!as_numbers) graph[layer.inputs[1]].quantization = rounded.quantization;
  if (!input || !layer.as<op::Conv>() || std::ssize(input->channel_sums) != graph[layer.inputs[0]].shape[1]) return;
  if (const std::optional<Tensor>& bias = graph[layer.inputs[2]].constant) {
    layer.inputs[2] = graph.add_constant(corrected_bias(*bias, exact, rounded.numbers(), *input));
  }
}

void choose_eight_bit_storage(Graph& graph, const Owners& owners, const std::vector<Layer>& layers,
                              const Measurements& measured, const std::vector<std::optional<Grid>>& own,
                              const EightBitSettings& settings) {
  EightBitStorage(graph, owners, layers, measured, own, settings).choose();
}

}  // namespace pn::precision
