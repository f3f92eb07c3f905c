#include "cuda/tactics/thin/layer.h"

#include <algorithm>

#include "cuda/tactics/product/product.h"

namespace pn::cuda {
namespace {

std::optional<ThinLayer> single_product(const Context& context, const Unit& unit) {
  const Graph& graph = context.graph;
  const Node& node = *unit.anchor;
  if (const auto* packed = node.as<op::PackedMatMul>()) {
    const Value& input = graph[node.inputs[0]];
    const int64_t depth = input.shape.back().number();
    return ThinLayer{.type = graph[node.inputs[1]].type == DType::F16 ? DType::F16 : DType::F32,
                     .rows = input.count() / depth,
                     .depth = depth,
                     .channels = graph[unit.result].shape.back().number(),
                     .packed = *packed,
                     .has_zeros = node.inputs.size() > 3};
  }
  const auto product = node.as<op::MatMul>() ? Product::of(context, unit) : std::nullopt;
  if (!product || product->element_size() == 1 || product->depth % 8 != 0) return std::nullopt;
  return ThinLayer{.type = product->input_type,
                   .rows = product->rows(),
                   .depth = product->depth,
                   .channels = product->channels,
                   .vector = product->vector(32)};
}

bool gates_likewise(const Context& context, const Unit& first, const ThinLayer& form, const Unit& second) {
  const std::optional<ThinLayer> other = single_product(context, second);
  return other && gates(context, first, second) &&
         std::tie(other->channels, other->packed, other->has_zeros) ==
             std::tie(form.channels, form.packed, form.has_zeros);
}

bool is_last_axis_norm(const Graph& graph, const Unit& unit) {
  const auto* norm = unit.anchor->as<op::Normalize>();
  const Value& result = graph[unit.result];
  return norm && norm->first_axis == result.rank() - 1 && result.logical_type() != DType::F64;
}

}  // namespace

std::vector<ThinLayer> ThinLayer::starting_at(const Context& context, int64_t position) {
  const std::span<const Unit> rest = std::span(context.units.all()).subspan(position);
  const size_t first = is_last_axis_norm(context.graph, rest[0]) ? 1 : 0;
  std::optional<ThinLayer> layer = first < rest.size() ? single_product(context, rest[first]) : std::nullopt;
  if (!layer || (first == 1 && rest[1].anchor->inputs[0] != rest[0].result)) return {};
  layer->normalizes = first == 1;
  const bool is_gated = first + 1 < rest.size() && gates_likewise(context, rest[first], *layer, rest[first + 1]);
  std::vector<ThinLayer> layers;
  for (size_t matrices = 1; matrices <= (is_gated ? 2 : 1); ++matrices) {
    layer->units = rest.first(first + matrices);
    // The normalised rows are never stored.
    const bool hides_norm =
        !context.uses.is_output(rest[0].result) && context.uses.readers(rest[0].result).size() == matrices;
    if (!layer->normalizes || hides_norm) layers.push_back(*layer);
  }
  return layers;
}

}  // namespace pn::cuda
