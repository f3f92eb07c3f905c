// A convolution of an upsampled image repeats most of its products. A pointwise one can come first instead, and any
// other is a transposed convolution of the small image. Channels that were joined to it keep a convolution of their
// own.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "reference/evaluate.h"

namespace pn::passes {
namespace {

const Knob kFoldUpsampling({.name = "cuda:fold_upsampling",
                            .values = {"large", "all", "off"},
                            .per_site = true,
                            .is_structural = true,
                            .help = "Convolve an image before it is upsampled, and not after."});

/// Below these, a further kernel costs more than is saved: in upsampled elements, or in their multiply-adds.
constexpr int64_t kManyElements = 3'000'000, kManyMultiplyAdds = 3'000'000'000;

/// From [K, C, kernel...] to [C, K, kernel + factor - 1...]: each tap adds up those that met copies of one pixel.
Tensor spread_filters(const Tensor& weights, const Shape& factors) {
  const Shape& from = weights.shape();
  Shape to{from[1], from[0]};
  for (size_t axis = 0; axis < factors.size(); ++axis) to.push_back(from[axis + 2] + factors[axis] - 1);
  Tensor spread(DType::F32, to);
  const Shape from_strides = dense_strides(from), to_strides = dense_strides(to), copy_strides = dense_strides(factors);
  const std::span<float> sums = spread.as<float>();
  for (int64_t tap = 0; tap < from_strides[1]; ++tap) {
    for (int64_t copy = 0; copy < element_count(factors); ++copy) {
      int64_t place = 0;
      for (size_t axis = 2; axis < from.size(); ++axis) {
        const int64_t offset = copy / copy_strides[axis - 2] % factors[axis - 2];
        place += (from[axis] - 1 - tap / from_strides[axis] % from[axis] + offset) * to_strides[axis];
      }
      for (int64_t pair = 0; pair < from[0] * from[1]; ++pair) {
        sums[pair % from[1] * to_strides[0] + pair / from[1] * to_strides[1] + place] +=
            float(weights.real(pair * from_strides[1] + tap));
      }
    }
  }
  return spread.converted(weights.type());
}

Tensor input_channels(const Tensor& weights, int64_t first, int64_t count) {
  op::Slice slice{Sizes(weights.shape().size()), Shape(weights.shape().size(), 1), weights.shape()};
  slice.starts[1] = first;
  slice.shape[1] = count;
  return reference::evaluate(slice, {weights})[0];
}

ValueId convolve_first(Rewriter& graph, const Node& node, const Node& upsampling, const Tensor& weights, ValueId bias) {
  const Shape& factors = upsampling.as<op::Upsample>()->factors;
  const std::string name = node.name + "/Small";
  op::Window window = node.as<op::Conv>()->window;
  if (weights.count() == weights.shape()[0] * weights.shape()[1]) {
    return graph.add(upsampling.op,
                     {graph.add(node.op, {upsampling.inputs[0], graph.add_constant(weights), bias}, name)});
  }
  window.strides.assign(factors.begin() + 2, factors.end());
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    for (Shape* pads : {&window.pad_before, &window.pad_after})
      (*pads)[axis] = weights.shape()[axis + 2] - 1 - (*pads)[axis];
  }
  const ValueId filters = graph.add_constant(spread_filters(weights, window.strides));
  return graph.add(op::ConvTranspose{window}, {upsampling.inputs[0], filters, bias}, name);
}

ValueId fold_into_conv(Rewriter& graph, const Node& node, Choices& choices) {
  const auto* conv = node.as<op::Conv>();
  const Tensor* weights = conv ? graph.constant(node.inputs[1]) : nullptr;
  if (!weights || conv->groups != 1 || weights->count() == 0 || !graph.used_once(node.inputs[0])) return kNone;
  const op::Window& window = conv->window;
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    if (window.strides[axis] * window.dilations[axis] != 1 ||
        std::max(window.pad_before[axis], window.pad_after[axis]) >= weights->shape()[axis + 2]) {
      return kNone;
    }
  }
  const Node* concat = graph.made_by<op::Concat>(node.inputs[0]);
  std::vector<ValueId> parts =
      concat && concat->as<op::Concat>()->axis == 1 ? concat->inputs : std::vector{node.inputs[0]};
  const bool is_first = graph.made_by<op::Upsample>(parts.front()) != nullptr;
  const ValueId large = is_first ? parts.front() : parts.back();
  const Node* upsampling = graph.made_by<op::Upsample>(large);
  if (!upsampling || !graph.used_once(large) || !graph.shape(large)[1].is_number() || graph[large].count() == 0)
    return kNone;
  const Shape& factors = upsampling->as<op::Upsample>()->factors;
  if (factors[0] * factors[1] != 1 || element_count(factors) > 16) return kNone;
  const int64_t channels = graph.shape(large)[1].number(), others = weights->shape()[1] - channels;
  const int64_t elements = graph[large].count().typical();
  const bool is_large =
      elements >= kManyElements || elements * (weights->count() / weights->shape()[1]) >= kManyMultiplyAdds;
  const std::string wanted = choices.get(kFoldUpsampling, node.name);
  if (wanted == "off" || (wanted == "large" && !is_large)) return kNone;

  const ValueId own = convolve_first(graph, node, *upsampling,
                                     input_channels(*weights, is_first ? 0 : others, channels), node.inputs[2]);
  if (others == 0) return own;
  parts.erase(is_first ? parts.begin() : parts.end() - 1);
  const ValueId rest = graph.add(node.op,
                                 {parts.size() > 1 ? graph.add(op::Concat{1}, parts) : parts[0],
                                  graph.add_constant(input_channels(*weights, is_first ? channels : 0, others)),
                                  graph.add_constant(Tensor(graph[node.inputs[2]].type, {weights->shape()[0]}))},
                                 node.name + "/Rest");
  return graph.apply(Fn::Add, {rest, own});
}

}  // namespace

bool fold_upsampling(Graph& graph, Choices& choices) {
  return Rewriter::sweep(graph, "small",
                         [&](Rewriter& rewriter, const Node& node) { return fold_into_conv(rewriter, node, choices); });
}

}  // namespace pn::passes
