#include "cuda/tactics/elementwise.h"

#include "cuda/tactics/sweep.h"

namespace pn::cuda {
namespace {

/// `node` computes the elements; without one they are read from `value`. They are stored as those of `stored`.
void launch_elementwise(Lowering& lowering, const Node* node, ValueId value, const Shape& read_order, ValueId stored,
                        const Placement& to, DType type, StepInfo info) {
  const Sizes& shape = to.view.shape;
  const Size count = element_count(shape);
  if (count == 0) return;
  const DeviceFacts& device = lowering.context().device;
  // Threads follow the input's order and vectors the output's, so that a transposition coalesces on both sides.
  const Shape write_order = to.view.axis_order();
  const int64_t axis = innermost_axis(write_order, shape);
  Sweep sweep(shape, read_order, axis, vector_width(device, count, type));
  if (axis >= 0 && axis != innermost_axis(read_order, shape)) {
    sweep.width = shape[axis].is_number() && shape[axis].number() <= 8
                      ? shape[axis].number()
                      : Sweep(shape, read_order, axis, 16 / size_of(type)).width;
  }
  KernelWriter writer(lowering, "elementwise.cuh", "elementwise");
  writer.extent("items", sweep.items());
  writer.function("void run(int item)");
  const Lanes lanes = sweep.lanes("item");
  writer.write(stored, to, type, lanes, node ? writer.compute(*node, lanes) : writer.read(value, lanes));
  writer.code.close();
  writer.launch(thread_per_item(device, sweep.items()), std::move(info));
}

StepInfo copy_info(const Value& value, DType type) {
  return {.name = "copy of " + value.name,
          .tactic = "copy",
          .type = type,
          .bytes = value.count().typical() * (size_of(value.type) + size_of(type))};
}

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

void copy_value(Lowering& lowering, ValueId value, const Placement& to, DType type) {
  launch_elementwise(lowering, nullptr, value, lowering.memory_order(value), value, to, type,
                     copy_info(lowering.graph()[value], type));
}

}  // namespace pn::cuda
