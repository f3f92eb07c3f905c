#include "cuda/tactics/append.h"

#include "cuda/lower/copy.h"
#include "cuda/lower/sweep.h"

namespace pn::cuda {
namespace {

/// A thread takes one vector of an update and one of the zeros after what is kept, where those exist.
void emit_append(Lowering& lowering, const Unit& unit) {
  const Node& node = *unit.anchor;
  const op::Append& append = *node.as<op::Append>();
  const Value& result = lowering.graph()[unit.result];
  const Shape order = dense_order(result.rank());
  if (append.in_place) {
    place_in_cache(lowering, node);
  } else {
    Placement kept = lowering.allocate(unit.result, order);
    kept.view.shape[append.axis] = append.kept;
    launch_elementwise(lowering, nullptr, node.inputs[0], order, unit.result, kept, result.type,
                       copy_info(result, result.type));
  }
  const Size steps = lowering.graph()[node.inputs[1]].shape[append.axis];
  const Size added = append.length - append.kept;
  Sizes shape = result.shape;
  shape[append.axis] = greatest(steps, added);
  if (shape.count() == 0) return;
  const Sweep sweep(shape, order, order.back(), append.axis == order.back() ? 1 : 8);
  const Lanes lanes = sweep.lanes("item");
  const Index step = lanes[0][append.axis];
  const auto at = [&](const Index& position) {
    Lanes moved = lanes;
    for (Coords& coords : moved) coords[append.axis] = position;
    return moved;
  };

  KernelWriter writer(lowering, "elementwise.cuh", "elementwise");
  writer.extent("items", sweep.items());
  writer.function("void run(int item)");
  const Index start = Index::variable(start_of_updates(writer, lowering, node, lanes[0][0]), append.length);
  if (steps != 0) {
    writer.code.open(fmt::format("if ({})", step.below(steps)));
    const Index inside = Index::variable(writer.code.let("int", step.text()), steps);
    writer.write(unit.result, at(start + inside), writer.read(node.inputs[1], at(inside)));
    writer.code.close();
  }
  if (added != 0 && (node.inputs.size() > 2 || added != steps)) {
    const Index position = step + append.kept;
    writer.code.open(
        fmt::format("if ({} && !inside({}, {}))", step.below(added), (position - start).text(), code_of(steps)));
    writer.write(unit.result, at(position), Scalars(lanes.size(), literal(0, result.logical_type())));
    writer.code.close();
  }
  writer.code.close();
  writer.launch(thread_per_item(lowering.context().device, sweep.items()), "append", {&unit, 1});
}

const RegisterTactic kAppend([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::Append>()) return;
  const Value& updates = context.graph[unit.anchor->inputs[1]];
  candidates.push_back(
      {"append",
       streaming_microseconds(context.device, 2.0 * double(updates.count().typical()) * size_of(updates.type)),
       [&unit](Lowering& lowering) { emit_append(lowering, unit); }});
});

}  // namespace

Placement place_in_cache(Lowering& lowering, const Node& append) {
  Placement place = lowering.require(append.inputs[0]);
  place.view.shape = lowering.graph()[append.outputs[0]].shape;
  return lowering.place(append.outputs[0], place);
}

std::string start_of_updates(KernelWriter& writer, Lowering& lowering, const Node& append, const Index& entry) {
  const auto& [axis, kept, length, in_place] = *append.as<op::Append>();
  if (append.inputs.size() == 2) return writer.code.let("int", code_of(kept));
  const std::string start = writer.read(append.inputs[2], {{entry}})[0];
  return writer.code.let("int", fmt::format("checked_start({}, {}, {})", start,
                                            code_of(length - lowering.graph()[append.inputs[1]].shape[axis]),
                                            writer.pointer({}, lowering.report(), DType::U32, Access::Write)));
}

}  // namespace pn::cuda
