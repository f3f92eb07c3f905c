// The strided copy, and the primitives that are made of copies.
#include <algorithm>

#include "cpu/lower/lowering.h"
#include "cpu/steps/sweep.h"

namespace pn::cpu {
namespace {

/// The same memory as 4-byte or 1-byte elements, which the kernels move without changing a bit.
Operand as_raw_elements(Operand operand) {
  const int size = size_of(operand.format.type);
  const int pieces = size >= 4 ? size / 4 : size;
  operand.format = {size >= 4 ? DType::F32 : DType::U8};
  operand.view.offset *= pieces;
  for (Size& stride : operand.view.strides) stride *= pieces;
  operand.view.shape.emplace_back(pieces);
  operand.view.strides.emplace_back(1);
  return operand;
}

class CopyStep : public CopyableStep<CopyStep> {
 public:
  CopyStep(Lowering& lowering, const Operand& from, const Operand& to)
      : ends_{lowering.array(to.format.is_real() ? to : as_raw_elements(to)),
              lowering.array(from.format.is_real() ? from : as_raw_elements(from))} {}

  bool bind(const Fit& fit) override { return sweep_.bind(fit, ends_, 4096); }

  void run(const Frame& frame) const override {
    frame.parallel(sweep_.tasks(), [&](int64_t task, Worker&) {
      sweep_.for_blocks(task, [&](const Sweep::Block& block) {
        frame.kernels.convert(
            frame.matrix(ends_[1], sweep_.offset(1, block), sweep_.row_stride(1), sweep_.column_stride(1)),
            frame.matrix(ends_[0], sweep_.offset(0, block), sweep_.row_stride(0), sweep_.column_stride(0)), block.rows,
            block.columns);
      });
    });
  }

 private:
  std::array<Array, 2> ends_;  // To, and from.
  Sweep sweep_;
};

void lower_concat(Lowering& lowering, const Node& node, int64_t axis) {
  const Operand whole = lowering.output(node.outputs[0]);
  Size first;
  for (const ValueId input : node.inputs) {
    const Operand part = lowering.input(input);
    emit_copy(lowering, part, whole.with(part_of(whole.view, axis, first, part.extent(axis))));
    first += part.extent(axis);
  }
}

void lower_pad(Lowering& lowering, const Node& node, const op::Pad& pad) {
  const Operand source = lowering.input(node.inputs[0]);
  Operand rest = lowering.output(node.outputs[0]);
  const Operand filler =
      lowering.constant(Tensor::filled(rest.format.is_real() ? DType::F32 : rest.format.type, {}, pad.value));
  const auto fill = [&](const View& border) {
    emit_copy(lowering, filler.with(broadcast_to(filler.view, border.shape)), rest.with(border));
  };
  for (size_t axis = 0; axis < pad.before.size(); ++axis) {
    fill(part_of(rest.view, axis, 0, pad.before[axis]));
    fill(part_of(rest.view, axis, pad.before[axis] + source.extent(axis), pad.after[axis]));
    rest.view = part_of(rest.view, axis, pad.before[axis], source.extent(axis));
  }
  emit_copy(lowering, source, rest);
}

void lower_upsample(Lowering& lowering, const Node& node, const Shape& factors) {
  const Operand source = lowering.input(node.inputs[0]);
  const Operand result = lowering.output(node.outputs[0]);
  View from{.offset = source.view.offset};
  View to{.offset = result.view.offset};
  for (size_t axis = 0; axis < factors.size(); ++axis) {
    from.shape.insert(from.shape.end(), {source.extent(axis), factors[axis]});
    from.strides.insert(from.strides.end(), {source.stride(axis), 0});
    to.strides.insert(to.strides.end(), {result.stride(axis) * factors[axis], result.stride(axis)});
  }
  to.shape = from.shape;
  emit_copy(lowering, source.with(from), result.with(to));
}

}  // namespace

void emit_copy(Lowering& lowering, const Operand& from, const Operand& to) {
  PN_CHECK(from.view.shape.size() == to.view.shape.size());
  const View source{to.view.shape, from.view.strides, from.view.offset};
  if (to.count() == 0 || (from.buffer == to.buffer && same_elements(source, to.view))) return;
  PN_CHECK(from.format == to.format || (from.format.is_real() && to.format.is_real()));
  lowering.emit({"copy", to.format.type}, std::make_unique<CopyStep>(lowering, from, to), {from, to});
}

bool lower_movement(Lowering& lowering, const Node& node) {
  if (!node.as<op::Concat>() && !node.as<op::Pad>() && !node.as<op::Upsample>()) return false;
  const Format format = Format::of(lowering.graph[node.outputs[0]]);
  const auto copies = [&](ValueId id) {
    const Format from = lowering.input(id).format;
    return (from.is_real() && format.is_real()) || (from == format && !format.quantized);
  };
  if (!std::ranges::all_of(node.inputs, copies)) return false;
  if (const auto* concat = node.as<op::Concat>()) lower_concat(lowering, node, concat->axis);
  if (const auto* pad = node.as<op::Pad>()) lower_pad(lowering, node, *pad);
  if (const auto* upsample = node.as<op::Upsample>()) lower_upsample(lowering, node, upsample->factors);
  return true;
}

}  // namespace pn::cpu
