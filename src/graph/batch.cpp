#include "graph/batch.h"

#include <algorithm>

namespace pn {
namespace {

/// Whether the primitive works along other axes alone. `shape` is its first input's.
bool leaves_axis_0(const Op& op, const Sizes& shape) {
  return std::visit(
      [&]<class Primitive>(const Primitive& one) {
        if constexpr (std::is_same_v<Primitive, op::Transpose>) {
          return one.order[0] == 0;
        } else if constexpr (std::is_same_v<Primitive, op::Slice>) {
          return one.shape[0] == shape[0] && one.steps[0] == 1;
        } else if constexpr (std::is_same_v<Primitive, op::Pad>) {
          return one.before[0] == 0 && one.after[0] == 0;
        } else if constexpr (std::is_same_v<Primitive, op::Upsample>) {
          return one.factors[0] == 1;
        } else if constexpr (std::is_same_v<Primitive, op::Reduce>) {
          return std::ranges::count(one.axes, 0) == 0;
        } else if constexpr (std::is_same_v<Primitive, op::Normalize>) {
          return one.first_axis > 0;
        } else if constexpr (std::is_same_v<Primitive, op::Append> || std::is_same_v<Primitive, op::Scatter>) {
          return false;
        } else if constexpr (requires { one.axis; }) {
          return one.axis > 0;
        } else {
          return std::is_same_v<Primitive, op::Reshape> || std::is_same_v<Primitive, op::Conv> ||
                 std::is_same_v<Primitive, op::ConvTranspose> || std::is_same_v<Primitive, op::Pool> ||
                 std::is_same_v<Primitive, op::PackedMatMul>;
        }
      },
      op);
}

std::optional<FirstPart> first_of_parts(const Graph& whole, int64_t parts) {
  std::vector<std::optional<bool>> is_cut(whole.values.size());
  const auto want = [&](ValueId id, bool cut) { return std::exchange(is_cut[id], cut).value_or(cut) == cut; };
  FirstPart first{whole, parts};
  for (const Terminal& output : whole.outputs) {
    if (whole[output.value].rank() == 0 || !whole[output.value].shape[0].is_multiple_of(parts)) return std::nullopt;
    want(output.value, true);
  }
  for (size_t id = whole.nodes.size(); id-- > 0;) {
    const Node& node = whole.nodes[id];
    const bool cut = std::ranges::any_of(node.outputs, [&](ValueId output) { return is_cut[output] == true; });
    const auto inputs = cut ? inputs_in_parts(whole, node, parts) : std::vector(node.inputs.size(), false);
    if (!inputs || !std::ranges::all_of(node.outputs, [&](ValueId output) { return want(output, cut); }))
      return std::nullopt;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!want(node.inputs[i], (*inputs)[i])) return std::nullopt;
    }
    if (cut) first.graph.nodes[id].op = for_one_part(node.op, parts);
  }
  for (size_t id = 0; id < is_cut.size(); ++id) {
    if (is_cut[id] != true) continue;
    Value& value = first.graph.values[id];
    if (!value.shape[0].is_number()) return std::nullopt;
    value.shape[0] = value.shape[0] / parts;
    if (value.constant) value.constant = batch_part(*value.constant, 0, parts);
  }
  return first;
}

}  // namespace

std::optional<std::vector<bool>> inputs_in_parts(const Graph& graph, const Node& node, int64_t parts) {
  const auto divides = [&](ValueId id) {
    const Value& value = graph[id];
    return value.rank() > 0 && value.shape[0].is_multiple_of(parts) && value.count() != 0 &&
           (!value.quantization || value.quantization->scales.size() == 1);
  };
  if (node.inputs.empty() || !std::ranges::all_of(node.outputs, divides)) return std::nullopt;
  const Value &first = graph[node.inputs[0]], &result = graph[node.outputs[0]];
  std::vector<bool> cut(node.inputs.size());
  if (node.as<op::Map>() || node.as<op::Broadcast>() || node.as<op::MatMul>() || node.as<op::Attention>()) {
    for (size_t i = 0; i < cut.size(); ++i) {
      const Value& input = graph[node.inputs[i]];
      cut[i] = input.rank() == result.rank() && input.shape[0] != 1;
    }
    if (node.as<op::MatMul>() && result.rank() == 2) cut[1] = false;
  } else if (const auto* gather = node.as<op::Gather>(); gather && gather->axis == 0) {
    cut[1] = true;
  } else if (first.rank() > 0 && leaves_axis_0(node.op, first.shape)) {
    if (node.as<op::GatherElements>() && first.shape[0] != result.shape[0]) return std::nullopt;
    cut.assign(cut.size(), node.as<op::Concat>() || node.as<op::GatherElements>());
    cut[0] = true;
  } else {
    return std::nullopt;
  }
  for (size_t i = 0; i < cut.size(); ++i) {
    if (cut[i] && !divides(node.inputs[i])) return std::nullopt;
  }
  return cut;
}

Op for_one_part(Op op, int64_t parts) {
  std::visit(
      [&](auto& one) {
        if constexpr (requires { one.shape; }) one.shape[0] = one.shape[0] / parts;
      },
      op);
  return op;
}

Tensor batch_part(const Tensor& whole, int64_t index, int64_t parts) {
  Shape shape = whole.shape();
  shape[0] /= parts;
  return {whole.type(), shape, {whole.storage(), whole.storage().get() + whole.byte_size() / parts * index}};
}

std::optional<FirstPart> FirstPart::of(const Graph& whole, int64_t fewest) {
  if (whole.outputs.empty() || whole[whole.outputs[0].value].rank() == 0) return std::nullopt;
  const Size& batch = whole[whole.outputs[0].value].shape[0];
  constexpr int64_t kMostParts = 1024;
  for (int64_t parts = batch.is_number() ? std::min(batch.number() / fewest, kMostParts) : 0; parts > 1; --parts) {
    if (!batch.is_multiple_of(parts)) continue;
    if (std::optional<FirstPart> first = first_of_parts(whole, parts)) return first;
  }
  return std::nullopt;
}

std::vector<Tensor> FirstPart::inputs(std::vector<Tensor> whole) const {
  for (size_t i = 0; i < whole.size(); ++i) {
    const Sizes& shape = graph[graph.inputs[i].value].shape;
    if (!shape.empty() && shape[0].is_number() && shape[0] != whole[i].shape()[0])
      whole[i] = batch_part(whole[i], 0, parts);
  }
  return whole;
}

}  // namespace pn
