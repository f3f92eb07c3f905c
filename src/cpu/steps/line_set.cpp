#include "cpu/steps/line_set.h"

#include <algorithm>

namespace pn::cpu {
namespace {

Shape order_ending_with(size_t rank, const Shape& axes) {
  Shape order = row_major_order(rank);
  std::stable_partition(order.begin(), order.end(), [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  return order;
}

std::optional<View> as_lines(const View& view, const Shape& axes) {
  const View moved = apply_view(op::Transpose{order_ending_with(view.shape.size(), axes)}, view).value_or(view);
  Shape shape(moved.shape.begin(), moved.shape.end() - std::ssize(axes));
  shape.push_back(element_count({moved.shape.end() - std::ssize(axes), moved.shape.end()}));
  std::optional<View> lines = reshaped(moved, shape);
  if (lines && shape.back() == 1) lines->strides.back() = 1;
  return lines;
}

}  // namespace

Operand input_lines(Lowering& lowering, ValueId value, const Shape& axes) {
  Operand input = lowering.input(value);
  if (!as_lines(input.view, axes))
    input = lowering.copied(input, order_ending_with(input.view.shape.size(), axes), input.format);
  return input.with(as_lines(input.view, axes).value_or(View{}));
}

Operand output_lines(Lowering& lowering, ValueId value, const Shape& axes) {
  const Operand output = lowering.output(value, order_ending_with(lowering.graph[value].rank(), axes),
                                         [&](const View& view) { return as_lines(view, axes).has_value(); });
  return output.with(as_lines(output.view, axes).value_or(View{}));
}

LineSet::LineSet(std::vector<Operand> lines)
    : operands(std::move(lines)), group_lines_(std::clamp<int64_t>(8192 / length(), 1, 256)) {
  if (stride() != 1 && length() <= 65536) group_lines_ = round_up(group_lines_, 16);  // Whole vectors across lines.
  std::vector<View> starts;
  starts.reserve(operands.size());
  for (const Operand& operand : operands)
    starts.push_back(part_of(operand.view, std::ssize(operand.view.shape) - 1, 0, 1));
  sweep_ = Sweep(starts, group_lines_, 16);
}

}  // namespace pn::cpu
