#include "cpu/steps/line_set.h"

#include <algorithm>

namespace pn::cpu {
namespace {

Shape order_ending_with(size_t rank, const Shape& axes) {
  Shape order = row_major_order(rank);
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

std::optional<View> as_lines(const View& view, const Shape& axes) {
  const View moved = apply_view(op::Transpose{order_ending_with(view.shape.size(), axes)}, view).value_or(view);
  Sizes shape(moved.shape.begin(), moved.shape.end() - std::ssize(axes));
  shape.push_back(Sizes(moved.shape.end() - std::ssize(axes), moved.shape.end()).count());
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

bool LineSet::bind(const Fit& fit) {
  for (Array& operand : operands) operand.bind(fit);
  if (operands[1].count() == 0) return false;
  group_lines_ = std::clamp<int64_t>(8192 / std::max<int64_t>(length(), 1), 1, 256);
  if (stride() != 1 && length() <= 65536) group_lines_ = round_up(group_lines_, 16);  // Whole vectors across lines.
  sweep_.cover(operands, last_axis_, group_lines_, 16);
  return true;
}

}  // namespace pn::cpu
