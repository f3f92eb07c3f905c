// The nodes that could have been lazy, as kernels of their own.
#include "cuda/lower/copy.h"
#include "cuda/lower/sweep.h"

namespace pn::cuda {
namespace {

void emit_elementwise(Lowering& lowering, const Unit& unit) {
  const Graph& graph = lowering.graph();
  const Node& node = *unit.anchor;
  const Value& result = graph[unit.result];
  const Shape order = lowering.memory_order(unit.result);
  const Placement to = lowering.context().units.feeds_window(unit.result) ? lowering.allocate_image(unit.result)
                                                                          : lowering.allocate(unit.result, order);
  const auto* concat = node.as<op::Concat>();
  if (concat == nullptr || node.inputs.size() <= kMaxInlinedParts) {
    StepInfo info = describe(lowering.context(), {&unit, 1});
    info.tactic = "elementwise";
    return launch_elementwise(lowering, &node, unit.result, order, unit.result, to, result.type, std::move(info));
  }
  Placement window = to;
  for (size_t first = 0; first < node.inputs.size(); ++first) {
    const ValueId input = node.inputs[first];
    window.view.shape = graph[input].shape;
    StepInfo info = copy_info(graph[input], result.type);
    info.nodes = {node.name};
    launch_elementwise(lowering, nullptr, input, lowering.memory_order(input), unit.result, window, result.type, info);
    window.view.offset += window.view.shape[concat->axis] * window.view.strides[concat->axis];
  }
}

const RegisterTactic kElementwise([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Node& node = *context.units.all()[position].anchor;
  if (is_view(node.op) || node.as<op::Map>() || node.as<op::Concat>() || node.as<op::Pad>() ||
      node.as<op::Upsample>() || node.as<op::Gather>() || node.as<op::GatherElements>() || node.as<op::Count>()) {
    offer_streaming(context, position, "elementwise", 0, emit_elementwise, candidates);
  }
});

}  // namespace

}  // namespace pn::cuda
