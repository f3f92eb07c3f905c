// Convolutions of one input that are added are one convolution, and so is the input itself beside them. Networks of the
// RepVGG kind are trained with such branches, and are often exported with them.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kMergeBranches({.name = "cuda:merge_branches",
                           .help = "Make one convolution of those of one input that are added, as in RepVGG."});

/// `input` times weights, plus a bias.
struct Branch {
  ValueId input;
  op::Conv conv;
  Tensor weights, bias;
  std::string name;
};

std::optional<Branch> convolution_behind(const Rewriter& graph, ValueId value) {
  const Node* node = graph.made_by<op::Conv>(value);
  if (!node || !graph.used_once(value) || !graph.constant(node->inputs[1]) || !graph.constant(node->inputs[2]) ||
      graph[value].type != DType::F32 || graph.made_by(node->inputs[0], Fn::Dequantize)) {
    return std::nullopt;
  }
  return Branch{node->inputs[0], *node->as<op::Conv>(), *graph.constant(node->inputs[1]),
                *graph.constant(node->inputs[2]), node->name};
}

/// `input` as a pointwise convolution with the groups of `beside`.
Branch identity_beside(const Branch& beside) {
  Shape filter = beside.weights.shape();
  std::fill(filter.begin() + 2, filter.end(), 1);
  const size_t axes = filter.size() - 2;
  Branch identity{beside.input, beside.conv, Tensor(DType::F32, filter), Tensor(DType::F32, {filter[0]})};
  identity.conv.window = {Shape(axes, 1), Shape(axes, 1), Shape(axes, 0), Shape(axes, 0)};
  for (int64_t channel = 0; channel < filter[0]; ++channel)
    identity.weights.set_real(channel * filter[1] + channel % filter[1], 1);
  return identity;
}

/// For each tap of `small`, the tap of `large` that meets the same pixel. Empty if one has none.
Shape taps_within(const Branch& small, const Branch& large) {
  const op::Window &own = small.conv.window, &other = large.conv.window;
  if (small.input != large.input || small.conv.groups != large.conv.groups || own.strides != other.strides) return {};
  Shape taps{0};
  for (size_t axis = 0; axis < own.strides.size(); ++axis) {
    const int64_t extent = large.weights.shape()[axis + 2];
    Shape longer;
    for (const int64_t outer : taps) {
      for (int64_t tap = 0; tap < small.weights.shape()[axis + 2]; ++tap) {
        const int64_t offset = tap * own.dilations[axis] - own.pad_before[axis] + other.pad_before[axis];
        if (offset < 0 || offset % other.dilations[axis] != 0 || offset / other.dilations[axis] >= extent) return {};
        longer.push_back(outer * extent + offset / other.dilations[axis]);
      }
    }
    taps = std::move(longer);
  }
  return taps;
}

ValueId merged(Rewriter& graph, const Branch& small, const Branch& large, const Shape& taps) {
  const std::span<const float> own = large.weights.as<float>(), added = small.weights.as<float>();
  std::vector<float> weights(own.begin(), own.end()), bias(large.bias.count());
  const size_t filters = added.size() / taps.size(), all_taps = weights.size() / filters;
  for (size_t i = 0; i < added.size(); ++i) weights[i / taps.size() * all_taps + taps[i % taps.size()]] += added[i];
  for (int64_t i = 0; i < std::ssize(bias); ++i) bias[i] = large.bias.as<float>()[i] + small.bias.as<float>()[i];
  return graph.add(large.conv,
                   {large.input, graph.add_constant(Tensor::from_floats(large.weights.shape(), weights)),
                    graph.add_constant(Tensor::from_floats(large.bias.shape(), bias))},
                   large.name);
}

ValueId merge_sum(Rewriter& graph, const Node& node, Choices& choices) {
  if (function_of(node) != Fn::Add || graph.shape(node.inputs[0]) != graph.shape(node.inputs[1])) return kNone;
  for (const int side : {0, 1}) {
    const std::optional<Branch> large = convolution_behind(graph, node.inputs[side]);
    if (!large) continue;
    std::optional<Branch> small = convolution_behind(graph, node.inputs[1 - side]);
    // Among a dense layer's many small weights, a one would take up the whole range of 8 bits.
    if (node.inputs[1 - side] == large->input && large->weights.shape()[1] == 1) small = identity_beside(*large);
    const Shape taps = small && large->weights.count() > 0 ? taps_within(*small, *large) : Shape();
    if (small && !taps.empty() && !has_tactic(small->name, choices)) return merged(graph, *small, *large, taps);
  }
  return kNone;
}

}  // namespace

bool merge_branches(Graph& graph, Choices& choices) {
  const auto rule = [&](Rewriter& rewriter, const Node& node) { return merge_sum(rewriter, node, choices); };
  return choices.on(kMergeBranches) && Rewriter::sweep(graph, "branches", rule);
}

}  // namespace pn::passes
