#include "cuda/lower/copy.h"

#include "cuda/lower/sweep.h"

namespace pn::cuda {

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

void copy_value(Lowering& lowering, ValueId value, const Placement& to, DType type) {
  launch_elementwise(lowering, nullptr, value, lowering.memory_order(value), value, to, type,
                     copy_info(lowering.graph()[value], type));
}

}  // namespace pn::cuda
