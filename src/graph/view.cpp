#include "graph/view.h"

#include <algorithm>
#include <numeric>

namespace pn {
namespace {

/// Hands each run of source axes that lie back to back in memory to the new axes that divide it.
std::optional<View> reshaped_view(const View& source, const Shape& shape) {
  View result{shape, dense_strides(shape), source.offset};
  if (element_count(shape) <= 1) return result;
  int64_t from = std::ssize(source.shape);
  int64_t left = 1;
  int64_t stride = 1;
  for (int64_t to = std::ssize(shape) - 1; to >= 0; --to) {
    while (left % shape[to] != 0) {
      if (source.shape[--from] == 1) continue;
      if (left == 1) stride = source.strides[from];
      if (source.strides[from] != stride * left) return std::nullopt;
      left *= source.shape[from];
    }
    result.strides[to] = stride;
    stride *= shape[to];
    left /= shape[to];
  }
  return result;
}

}  // namespace

View View::dense(const Shape& shape) { return {shape, dense_strides(shape)}; }

View View::in_order(const Shape& shape, const Shape& order) {
  View view{shape, Shape(shape.size())};
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    view.strides[*axis] = stride;
    stride *= std::max<int64_t>(shape[*axis], 1);
  }
  return view;
}

Shape View::axis_order() const {
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int64_t axis) {
    return shape[axis] == 1 || strides[axis] == 0 ? kMaxElements * 2 : std::abs(strides[axis]);
  };
  std::ranges::stable_sort(order, std::greater(), key);
  return order;
}

bool View::is_dense() const {
  const Shape dense = dense_strides(shape);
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
      result.offset += element_count(slice->shape) > 0 ? slice->starts[axis] * source.strides[axis] : 0;
      result.strides.push_back(source.strides[axis] * (slice->shape[axis] > 1 ? slice->steps[axis] : 1));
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
