#include "cuda/lower/pixel_rows.h"

#include <algorithm>
#include <numeric>

#include "cuda/lower/code.h"
#include "cuda/lower/lowering.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostVectorsInTile = 256;
constexpr int64_t kLeastPixels = 16;

/// How far apart, in the row-major order of a node's result, the elements lie that are probably neighbours in memory.
Size guess_step(const Graph& graph, const Node& node, const Sizes& steps) {
  const Sizes strides = dense_strides(graph[node.outputs[0]].shape);
  if (node.as<op::Conv>() || node.as<op::ConvTranspose>() || node.as<op::Pool>()) return strides[1];
  if (node.as<op::MatMul>() || node.as<op::PackedMatMul>() || node.as<op::Attention>() || node.inputs.empty()) return 1;
  const ValueId main = std::ranges::max(
      node.inputs, {}, [&](ValueId id) { return std::pair(graph[id].count().high(), steps[id].high()); });
  const Sizes& from = graph[main].shape;
  const auto* transpose = node.as<op::Transpose>();
  if (node.as<op::Reshape>() || (!transpose && from == graph[node.outputs[0]].shape)) return steps[main];
  const Sizes from_strides = dense_strides(from);
  for (size_t axis = 0; axis < from.size() && from.size() == strides.size(); ++axis) {
    const size_t source = transpose ? transpose->order[axis] : axis;
    if (from[source].high() > 1 && from_strides[source] == steps[main]) return strides[axis];
  }
  return 1;
}

/// Which values probably lie with axis 1 innermost. A wrong guess costs only time.
std::vector<bool> guess_images(const Graph& graph) {
  Sizes steps(graph.values.size(), 1);
  std::vector<bool> is_image(graph.values.size());
  for (const Node& node : graph.nodes) {
    const Value& result = graph[node.outputs[0]];
    const Size step = steps[node.outputs[0]] = guess_step(graph, node, steps);
    is_image[node.outputs[0]] = result.rank() >= 3 && step * result.shape[0] * result.shape[1] == result.count();
  }
  return is_image;
}

std::optional<PixelRows> rows_over(const Value& image, int64_t group) {
  if (image.rank() < 3 || image.count() == 0 || register_name(image.logical_type()) != "f32") return std::nullopt;
  if (!image.shape[1].is_number()) return std::nullopt;
  const PixelRows rows{image.shape[0], image.shape[1].number(), group,
                       Sizes(image.shape.begin() + 2, image.shape.end()).count()};
  const bool fits =
      rows.least_tile() / rows.vector() <= kMostVectorsInTile && std::max(rows.images.low(), rows.channels) < 65536;
  return fits && rows.pixels.high() >= kLeastPixels ? std::optional(rows) : std::nullopt;
}

std::optional<GroupNorm> as_group_norm(const Graph& graph, const Uses& uses, const std::vector<bool>& is_image,
                                       const Node& node) {
  const auto* normalize = node.as<op::Normalize>();
  if (!normalize || normalize->first_axis != 2) return std::nullopt;
  const NodeId producer = uses.producer(node.inputs[0]);
  if (producer == kNone || !graph.nodes[producer].as<op::Reshape>()) return std::nullopt;
  const ValueId source = graph.nodes[producer].inputs[0];
  const Value& image = graph[source];
  const Sizes& shape = graph[node.inputs[0]].shape;
  if (!is_image[source] || image.count() == 0 || shape.size() < 3) return std::nullopt;
  const std::optional<Size> group = image.shape[1].divided_exactly(shape[1]);
  if (shape[0] != image.shape[0] || !group || !group->is_number()) return std::nullopt;
  const auto rows = rows_over(image, group->number());
  return rows ? std::optional(GroupNorm{&node, source, *rows}) : std::nullopt;
}

}  // namespace

Shape row_axes(const Node& node, int64_t rank) {
  if (const auto* reduce = node.as<op::Reduce>()) return reduce->axes;
  if (const auto* extreme = node.as<op::ArgExtreme>()) return {extreme->axis};
  if (const auto* softmax = node.as<op::Softmax>()) return {softmax->axis};
  Shape axes = dense_order(rank);
  axes.erase(axes.begin(), axes.begin() + node.as<op::Normalize>()->first_axis);
  return axes;
}

int64_t PixelRows::vector() const { return std::gcd<int64_t>(channels, 8); }
int64_t PixelRows::least_tile() const { return std::lcm(group, vector()); }

std::unordered_map<ValueId, PixelRows> find_pixel_rows(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<bool> is_image = guess_images(graph);
  std::unordered_map<ValueId, PixelRows> found;
  for (const Node& node : graph.nodes) {
    if (!node.as<op::Reduce>() && !node.as<op::Normalize>()) continue;
    const Value& input = graph[node.inputs[0]];
    const Shape axes = row_axes(node, input.rank());
    if (axes.empty() || axes[0] != 2 || std::ssize(axes) != input.rank() - 2) continue;
    if (auto grouped = as_group_norm(graph, uses, is_image, node); grouped && grouped->rows.group > 1) {
      grouped->rows.first_pixel_axis = 3;
      if (input.shape == grouped->rows.grouped_shape()) found[node.outputs[0]] = grouped->rows;
    } else if (const auto rows = rows_over(input, 1); rows && is_image[node.inputs[0]]) {
      found[node.outputs[0]] = *rows;
    }
  }
  return found;
}

std::vector<GroupNorm> find_group_norms(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<bool> is_image = guess_images(graph);
  std::vector<GroupNorm> found;
  for (const Node& node : graph.nodes) {
    if (const auto norm = as_group_norm(graph, uses, is_image, node)) found.push_back(*norm);
  }
  return found;
}

}  // namespace pn::cuda
