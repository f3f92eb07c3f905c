#include "graph/view.h"

#include <algorithm>
#include <numeric>

namespace pn {
namespace {

/// Hands each run of source axes that lie back to back in memory to the new axes that divide it.
std::optional<View> reshaped_view(const View& source, const Sizes& shape) {
  View result{shape, shape.strides(), source.offset};
  if (shape.count().high() <= 1 || source.is_dense()) return result;
  int64_t from = std::ssize(source.shape);
  Size left = 1;
  Size stride = 1;
  for (int64_t to = std::ssize(shape) - 1; to >= 0; --to) {
    std::optional<Size> quotient;
    while (!(quotient = left.divided_exactly(shape[to])) && from > 0) {
      if (source.shape[--from] == 1) continue;
      if (left == 1) stride = source.strides[from];
      if (source.strides[from] != stride * left) return std::nullopt;
      left *= source.shape[from];
    }
    result.strides[to] = stride;
    stride *= shape[to];
    left = quotient.value_or(0);  // All that is left of the source is one run, so it divides by the graph's conditions.
  }
  // Axes of the source are left over only where the counts are equal by a condition, and not in form.
  const auto is_one = [](const Size& extent) { return extent == 1; };
  return std::all_of(source.shape.begin(), source.shape.begin() + from, is_one) ? std::optional(result) : std::nullopt;
}

}  // namespace

View View::dense(const Sizes& shape) { return {shape, shape.strides()}; }

View View::in_order(const Sizes& shape, const Shape& order) {
  View view{shape, Sizes(shape.size())};
  Size stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    view.strides[*axis] = stride;
    if (shape[*axis] != 0) stride *= shape[*axis];
  }
  return view;
}

Shape View::axis_order() const {
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int64_t axis) {
    return shape[axis] == 1 || strides[axis] == 0 ? INT64_MAX : std::max(strides[axis].high(), -strides[axis].low());
  };
  std::ranges::stable_sort(order, std::greater(), key);
  return order;
}

bool View::is_dense() const {
  const Sizes dense = shape.strides();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

Shape channels_last_order(int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::optional<View> apply_view(const Op& op, const View& source) {
  if (const auto* reshape = std::get_if<op::Reshape>(&op)) return reshaped_view(source, reshape->shape);
  View result{.offset = source.offset};
  if (const auto* transpose = std::get_if<op::Transpose>(&op)) {
    for (const int64_t axis : transpose->order) {
      result.shape.push_back(source.shape[axis]);
      result.strides.push_back(source.strides[axis]);
    }
  } else if (const auto* slice = std::get_if<op::Slice>(&op)) {
    result.shape = slice->shape;
    for (size_t axis = 0; axis < source.shape.size(); ++axis) {
      result.offset += slice->shape.count() != 0 ? slice->starts[axis] * source.strides[axis] : 0;
      result.strides.push_back(source.strides[axis] * (slice->shape[axis].high() > 1 ? slice->steps[axis] : 1));
    }
  } else {
    result.shape = std::get<op::Broadcast>(op).shape;
    result.strides.resize(result.shape.size() - source.shape.size());
    for (size_t axis = 0; axis < source.shape.size(); ++axis) {
      result.strides.push_back(source.shape[axis] == 1 ? 0 : source.strides[axis]);
    }
  }
  return result;
}

}  // namespace pn
