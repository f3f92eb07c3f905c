// A convolution of Concat(x[0::f, 0::f], x[1::f, 0::f], ...) is one of x itself, with f times the kernel, stride and
// padding. It does the same arithmetic, and nothing is shuffled first.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kFoldSpaceToDepth(
    {.name = "fold_space_to_depth",
     .help = "Turn strided slices, their concatenation and a convolution into one convolution."});

/// The Concat's parts, if they are as many as the phases of one image, and each takes one phase of it.
std::vector<const op::Slice*> phases_of(const Rewriter& graph, const Node& concat) {
  std::vector<const op::Slice*> phases;
  for (const ValueId part : concat.inputs) {
    const Node* node = graph.made_by<op::Slice>(part);
    if (!node || node->inputs != graph.producer(concat.inputs[0])->inputs) return {};
    const op::Slice& slice = *phases.emplace_back(node->as<op::Slice>());
    const Sizes& whole = graph.shape(node->inputs[0]);
    if (!slice.starts.are_numbers() || !slice.shape[1].is_number()) return {};
    if (slice.steps != phases[0]->steps || slice.steps[0] != 1 || slice.steps[1] != 1) return {};
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      if (slice.shape[axis] * slice.steps[axis] != whole[axis]) return {};
    }
  }
  return phases[0]->steps[2] * phases[0]->steps[3] == std::ssize(phases) ? phases : std::vector<const op::Slice*>{};
}

Tensor interleaved(const Tensor& weights, const std::vector<const op::Slice*>& phases) {
  const Shape& from = weights.shape();
  const Shape& steps = phases[0]->steps;
  const int64_t channels = phases[0]->shape[1].number();
  Tensor result(weights.type(), {from[0], channels, from[2] * steps[2], from[3] * steps[3]});
  const Shape strides = dense_strides(result.shape());
  for (int64_t i = 0; i < weights.count(); ++i) {
    const int64_t plane = i / (from[2] * from[3]);
    const Sizes& starts = phases[plane % from[1] / channels]->starts;
    const int64_t row = i / from[3] % from[2] * steps[2] + starts[2].number();
    const int64_t column = i % from[3] * steps[3] + starts[3].number();
    const int64_t to = plane / from[1] * strides[0] + plane % channels * strides[1] + row * strides[2] + column;
    result.set_real(to, result.real(to) + weights.real(i));
  }
  return result;
}

ValueId fold_phases(Rewriter& graph, const Node& node) {
  if (!node.as<op::Conv>() || !graph.constant(node.inputs[1]) || graph[node.inputs[0]].count() == 0) return kNone;
  op::Conv conv = *node.as<op::Conv>();
  const Node* concat = graph.made_by<op::Concat>(node.inputs[0]);
  if (!concat || concat->as<op::Concat>()->axis != 1 || conv.groups != 1 || conv.window.dilations != Shape{1, 1}) {
    return kNone;
  }
  const std::vector<const op::Slice*> phases = phases_of(graph, *concat);
  if (phases.empty()) return kNone;
  for (Shape* list : {&conv.window.strides, &conv.window.pad_before, &conv.window.pad_after}) {
    for (size_t axis = 0; axis < list->size(); ++axis) (*list)[axis] *= phases[0]->steps[axis + 2];
  }
  const ValueId weights = graph.add_constant(interleaved(*graph.constant(node.inputs[1]), phases));
  return graph.add(std::move(conv), {graph.producer(concat->inputs[0])->inputs[0], weights, node.inputs[2]});
}

}  // namespace

bool fold_space_to_depth(Graph& graph, Choices& choices) {
  return choices.on(kFoldSpaceToDepth) && Rewriter::sweep(graph, "phases", fold_phases);
}

}  // namespace pn::passes
