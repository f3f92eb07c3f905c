// A ConvTranspose of stride s is a plain convolution with s times the filters, one set for each phase of the output,
// and a shuffle of depth into space. Output position q s + r, before cropping, is the sum over j of x[q - j] w[j s +
// r].
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "route/confine_nan.h"

namespace pn::passes {
namespace {

const Knob kLowerConvTranspose({.name = "lower_conv_transpose",
                                .per_site = true,
                                .help = "Run a transposed convolution as a plain one and a shuffle of its channels."});

/// From [C, K, kernel...] to [phases * K, C, taps...]. With the phases outermost, channels stay next to each other.
Tensor phase_filters(const Tensor& weights, const op::Window& window, const Shape& taps) {
  const Shape& from = weights.shape();
  Shape shape{element_count(window.strides) * from[1], from[0]};
  shape.insert(shape.end(), taps.begin(), taps.end());
  Tensor filters(weights.type(), shape);
  const Shape from_strides = dense_strides(from);
  const Shape to_strides = dense_strides(shape);
  const Shape phase_strides = dense_strides(window.strides);
  for (int64_t i = 0; i < weights.count(); ++i) {
    int64_t to = i / from_strides[1] % from[1] * to_strides[0] + i / from_strides[0] * to_strides[1];
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      const int64_t offset = i / from_strides[axis + 2] % from[axis + 2];
      to += offset % window.strides[axis] * phase_strides[axis] * from[1] * to_strides[0] +
            (taps[axis] - 1 - offset / window.strides[axis]) * to_strides[axis + 2];
    }
    filters.set_real(to, weights.real(i));
  }
  return filters;
}

/// From [N, phases * K, Q...] to [N, K, Q * strides...].
ValueId depth_to_space(Rewriter& graph, ValueId value, const Shape& strides) {
  const Sizes from = graph.shape(value);
  const int64_t axes = std::ssize(strides);
  Sizes split{from[0]};
  split.insert(split.end(), strides.begin(), strides.end());
  split.push_back(from[1] / element_count(strides));
  Shape order{0, axes + 1};
  Sizes joined{from[0], split.back()};
  for (int64_t axis = 0; axis < axes; ++axis) {
    split.push_back(from[axis + 2]);
    order.insert(order.end(), {axes + 2 + axis, 1 + axis});
    joined.push_back(from[axis + 2] * strides[axis]);
  }
  return graph.reshape(graph.add(op::Transpose{order}, {graph.reshape(value, split)}), joined);
}

bool can_lower(const Rewriter& graph, const Node& node) {
  const auto* conv = node.as<op::ConvTranspose>();
  if (!conv || conv->groups != 1 || !graph.constant(node.inputs[1]) || !graph.constant(node.inputs[2])) return false;
  const Value& result = graph[node.outputs[0]];
  const Shape& weights = graph.constant(node.inputs[1])->shape();
  return is_float(result.type) && result.count() != 0 && std::ranges::max(conv->window.dilations) == 1 &&
         std::ranges::all_of(identity_order(std::ssize(weights) - 2), [&](int64_t axis) {
           const int64_t crop = std::max(conv->window.pad_before[axis], conv->window.pad_after[axis]);
           return conv->window.pad_before[axis] >= 0 && crop < weights[axis + 2] &&
                  conv->window.strides[axis] <= weights[axis + 2];
         });
}

bool needs_zero_taps(const Rewriter& graph, const Node& node) {
  const Shape& strides = node.as<op::ConvTranspose>()->window.strides;
  const Shape& weights = graph.constant(node.inputs[1])->shape();
  return !std::equal(strides.begin(), strides.end(), weights.begin() + 2,
                     [](int64_t stride, int64_t taps) { return taps % stride == 0; });
}

ValueId lower_to_conv(Rewriter& graph, const Node& node) {
  const op::Window& window = node.as<op::ConvTranspose>()->window;
  const Sizes& shape = graph.shape(node.outputs[0]);
  const size_t axes = window.strides.size();
  op::Conv conv{{Shape(axes, 1), Shape(axes, 1)}};
  op::Slice crop{Shape(2, 0), Shape(shape.size(), 1), shape};
  Shape taps;
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t kernel = graph.shape(node.inputs[1])[axis + 2].number();
    // How many places past the input's last one the last output lies.
    const int64_t overhang = (kernel - 1 - window.pad_after[axis]) / stride;
    taps.push_back(ceil_div(kernel, stride));
    conv.window.pad_before.push_back(taps.back() - 1 - window.pad_before[axis] / stride);
    conv.window.pad_after.push_back(overhang);
    crop.starts.push_back(window.pad_before[axis] % stride);
  }
  const Tensor& old_bias = *graph.constant(node.inputs[2]);
  Tensor bias(old_bias.type(), {element_count(window.strides) * old_bias.count()});
  for (int64_t i = 0; i < bias.count(); ++i) bias.set_real(i, old_bias.real(i % old_bias.count()));
  const ValueId filters = graph.add_constant(phase_filters(*graph.constant(node.inputs[1]), window, taps));
  const ValueId phases = graph.add(std::move(conv), {node.inputs[0], filters, graph.add_constant(bias)}, node.name);
  return graph.add(std::move(crop), {depth_to_space(graph, phases, window.strides)}, node.name + "/Crop");
}

}  // namespace

bool lower_conv_transpose(Graph& graph, Choices& choices) {
  return Rewriter::sweep(graph, "phased", [&](Rewriter& rewriter, const Node& node) {
    if (!can_lower(rewriter, node) || (needs_zero_taps(rewriter, node) && choices.on(kConfineNan))) return kNone;
    return choices.on(kLowerConvTranspose, node.name) ? lower_to_conv(rewriter, node) : kNone;
  });
}

}  // namespace pn::passes
