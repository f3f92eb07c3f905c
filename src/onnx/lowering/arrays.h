// Array functions in NumPy's manner, over the primitives. Axes may be negative. What changes nothing adds no node.
#pragma once

#include "onnx/lowering/val.h"

namespace pn::importer {

Val scalar(double value, DType type);
Val full(const Sizes& shape, double value, DType type);
/// An int64 tensor of rank 1.
Val integer_list(const Shape& values);
Val size_list(const Sizes& values);
/// A constant of any type, from its elements in row-major order.
Val table(const Shape& shape, const std::vector<double>& values, DType type);
/// 0, 1, ..., count - 1
Shape count_up(int64_t count);
Val arange(const Size& count, DType type = DType::I64);

/// shape[from..to); a negative bound counts from the end.
Shape part_of(const Shape& shape, int64_t from, int64_t to = INT64_MAX);
Sizes part_of(const Sizes& shape, int64_t from, int64_t to = INT64_MAX);
Shape joined(Shape a, const Shape& b);
Sizes joined(Sizes a, const Sizes& b);
Sizes with_dim(const Val& x, int64_t axis, const Size& extent);
/// FP32 for a narrower float: the type to keep sums and coordinates in.
DType computing_type(DType type);

/// One extent may be -1.
Val reshape(const Val& x, Sizes shape);
Val squeeze(const Val& x, int64_t axis);
Val unsqueeze(const Val& x, int64_t axis);
/// Lays all the elements of `x` along one axis of `rank`, to broadcast over the others.
Val along(const Val& x, int64_t axis, int64_t rank);
Val transpose(const Val& x, const Shape& order);
Val move_axis(const Val& x, int64_t from, int64_t to);
/// `x`, ready to broadcast against `other`. An open extent of the inputs must equal the one that it faces, or be 1
/// where it cannot. One that comes from data may be either, unless both do.
Val ready_to_broadcast(Val x, const Sizes& other);
Val broadcast(const Val& x, const Sizes& shape);
Val slice(const Val& x, int64_t axis, const Size& start, const Size& count, int64_t step = 1);
/// The same, for a range that lies inside by construction.
Val slice_inside(const Val& x, int64_t axis, const Size& start, const Size& count, int64_t step = 1);
/// One position, without its axis.
Val element(const Val& x, int64_t axis, const Size& position);
Val concat(const Vals& parts, int64_t axis);
Val stack(const Vals& parts, int64_t axis);
/// Negative amounts crop.
Val pad(const Val& x, const Sizes& before, const Sizes& after, double value = 0);
Val pad_axis(const Val& x, int64_t axis, const Size& before, const Size& after, double value = 0);
/// Repeats each element along an axis.
Val repeat(const Val& x, int64_t axis, int64_t times);
/// Picks known positions along an axis, the negative ones from its end: with views where they are regular, else with a
/// Gather.
Val take(const Val& x, int64_t axis, const Shape& positions);
/// The last element of a lattice that starts at 0 or above and never falls. Nothing for any other.
std::optional<Size> highest_index(const View& lattice);
/// If the indices are such a lattice, requires them to be below `extent`, and gives true.
bool require_inside(const Val& indices, const Size& extent);
Val gather(const Val& x, int64_t axis, const Val& indices);
/// Passes `x` on, or stops the run with an index out of range where the bool scalar `allowed` is false.
Val guarded(const Val& x, const Val& allowed);

/// The axes stay, with extent 1.
Val reduce(op::Combine combine, const Val& x, Shape axes);
Val sum(const Val& x, int64_t axis);
/// With NumPy's rules for vectors.
Val matmul(const Val& a, const Val& b);
/// Swaps the last two axes.
Val transposed(const Val& x);

}  // namespace pn::importer
