// Array functions in NumPy's manner, over the primitives. Axes may be negative. What changes nothing adds no node.
#pragma once

#include "onnx/lowering/val.h"

namespace pn::importer {

Val scalar(double value, DType type);
Val full(const Shape& shape, double value, DType type);
/// An int64 constant of rank 1.
Val integer_list(const Shape& values);
/// A constant of any type, from its elements in row-major order.
Val table(const Shape& shape, const std::vector<double>& values, DType type);
/// 0, 1, ..., count - 1
Shape count_up(int64_t count);
Val arange(int64_t count, DType type = DType::I64);

/// shape[from..to); a negative bound counts from the end.
Shape part_of(const Shape& shape, int64_t from, int64_t to = INT64_MAX);
Shape joined(Shape a, const Shape& b);
Shape with_dim(const Val& x, int64_t axis, int64_t extent);
/// FP32 for a narrower float: the type to keep sums and coordinates in.
DType computing_type(DType type);

/// One extent may be -1.
Val reshape(const Val& x, Shape shape);
Val squeeze(const Val& x, int64_t axis);
Val unsqueeze(const Val& x, int64_t axis);
/// Lays all the elements of `x` along one axis of `rank`, to broadcast over the others.
Val along(const Val& x, int64_t axis, int64_t rank);
Val transpose(const Val& x, const Shape& order);
Val move_axis(const Val& x, int64_t from, int64_t to);
Val broadcast(const Val& x, const Shape& shape);
Val slice(const Val& x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
/// One position, without its axis.
Val element(const Val& x, int64_t axis, int64_t position);
Val concat(const Vals& parts, int64_t axis);
Val stack(const Vals& parts, int64_t axis);
/// Negative amounts crop.
Val pad(const Val& x, const Shape& before, const Shape& after, double value = 0);
Val pad_axis(const Val& x, int64_t axis, int64_t before, int64_t after, double value = 0);
/// Repeats each element along an axis.
Val repeat(const Val& x, int64_t axis, int64_t times);
/// Picks known positions along an axis: with views where they are regular, else with a Gather.
Val take(const Val& x, int64_t axis, const Shape& positions);
Val gather(const Val& x, int64_t axis, const Val& indices);

/// The axes stay, with extent 1.
Val reduce(op::Combine combine, const Val& x, Shape axes);
Val sum(const Val& x, int64_t axis);
/// With NumPy's rules for vectors.
Val matmul(const Val& a, const Val& b);
/// Swaps the last two axes.
Val transposed(const Val& x);

}  // namespace pn::importer
