#include "onnx/lowering/arrays.h"

#include <algorithm>
#include <numeric>

namespace pn::importer {
namespace {

struct Run {
  int64_t start, count, step;
};

/// Splits positions into runs of equal steps, giving up past `limit` of them.
std::vector<Run> runs_of(const Shape& positions, size_t limit) {
  std::vector<Run> runs;
  for (size_t i = 0; i < positions.size() && runs.size() <= limit; i += runs.back().count) {
    Run run{positions[i], 1, i + 1 < positions.size() ? positions[i + 1] - positions[i] : 1};
    while (i + run.count < positions.size() && positions[i + run.count] == run.start + run.count * run.step)
      ++run.count;
    runs.push_back(run);
  }
  return runs;
}

}  // namespace

Val scalar(double value, DType type) { return Tensor::filled(type, {}, value); }

Val full(const Shape& shape, double value, DType type) { return broadcast(scalar(value, type), shape); }

Val integer_list(const Shape& values) { return Tensor::from_integers({std::ssize(values)}, values); }

Val table(const Shape& shape, const std::vector<double>& values, DType type) {
  Tensor tensor(type, shape);
  PN_CHECK(tensor.count() == std::ssize(values));
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set_real(i, values[i]);
  return tensor;
}

Shape count_up(int64_t count) {
  Shape values(table_size({count}));
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Val arange(int64_t count, DType type) { return cast(integer_list(count_up(count)), type); }

Shape part_of(const Shape& shape, int64_t from, int64_t to) {
  const auto bound = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + std::ssize(shape) : at, 0, std::ssize(shape));
  };
  return {shape.begin() + bound(from), shape.begin() + std::max(bound(from), bound(to))};
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Shape with_dim(const Val& x, int64_t axis, int64_t extent) {
  Shape shape = x.shape();
  shape[x.axis(axis)] = extent;
  return shape;
}

DType computing_type(DType type) { return type == DType::F64 ? type : DType::F32; }

Val reshape(const Val& x, Shape shape) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t rest = element_count(shape);
    *open = -1;
    if (rest > 0 && x.count() % rest != 0)
      fail("It cannot reshape {} to {}.", shape_text(x.shape()), shape_text(shape));
    *open = rest > 0 ? x.count() / rest : 0;
  }
  return shape == x.shape() ? x : emit(op::Reshape{shape}, {x});
}

Val squeeze(const Val& x, int64_t axis) {
  require(x.dim(axis) == 1, "an axis of extent 1 to remove");
  Shape shape = x.shape();
  shape.erase(shape.begin() + x.axis(axis));
  return reshape(x, shape);
}

Val unsqueeze(const Val& x, int64_t axis) {
  require(axis >= -x.rank() - 1 && axis <= x.rank(), "an axis within its output's rank");
  Shape shape = x.shape();
  shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
  return reshape(x, shape);
}

Val along(const Val& x, int64_t axis, int64_t rank) {
  require(axis >= 0 && axis < rank, "an input with more dimensions");
  Shape shape(rank, 1);
  shape[axis] = x.count();
  return reshape(x, shape);
}

Val transpose(const Val& x, const Shape& order) {
  return order == count_up(x.rank()) ? x : emit(op::Transpose{order}, {x});
}

Val move_axis(const Val& x, int64_t from, int64_t to) {
  Shape order = count_up(x.rank());
  order.erase(order.begin() + x.axis(from));
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return transpose(x, order);
}

Val transposed(const Val& x) { return move_axis(x, -1, -2); }

Val broadcast(const Val& x, const Shape& shape) { return shape == x.shape() ? x : emit(op::Broadcast{shape}, {x}); }

Val slice(const Val& x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  if (start == 0 && count == x.dim(axis) && step == 1) return x;
  op::Slice range{Shape(x.rank(), 0), Shape(x.rank(), 1), with_dim(x, axis, count)};
  range.starts[x.axis(axis)] = start;
  range.steps[x.axis(axis)] = count > 1 ? step : 1;
  return emit(range, {x});
}

Val element(const Val& x, int64_t axis, int64_t position) { return squeeze(slice(x, axis, position, 1), axis); }

Val concat(const Vals& parts, int64_t axis) {
  require(!parts.empty(), "something to join");
  // Exporters join an empty vector to tensors of any rank.
  Vals filled;
  for (const Val& part : parts) {
    if (part.shape() != Shape{0} && part.dim(axis) > 0) filled.push_back(part);
  }
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return emit(op::Concat{filled[0].axis(axis)}, filled);
}

Val stack(const Vals& parts, int64_t axis) {
  Vals lifted;
  for (const Val& part : parts) lifted.push_back(unsqueeze(part, axis));
  return concat(lifted, axis);
}

Val pad(const Val& x, const Shape& before, const Shape& after, double value) {
  require(std::ssize(before) == x.rank() && std::ssize(after) == x.rank(), "two pads for each axis");
  Val kept = x;
  op::Pad border{before, after, value};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t amount : {before[axis], after[axis]}) {
      require(amount >= -kMaxElements && amount <= kMaxElements, "pads of a sensible size");
    }
    const int64_t extent = x.dim(axis) + before[axis] + after[axis];
    require(extent >= 0, "pads that crop no more than there is");
    const int64_t start = std::max<int64_t>(-before[axis], 0);
    const int64_t count = std::max<int64_t>(x.dim(axis) - start + std::min<int64_t>(after[axis], 0), 0);
    kept = slice(kept, axis, start, count);
    border.before[axis] = std::clamp<int64_t>(before[axis], 0, extent);
    border.after[axis] = extent - count - border.before[axis];
  }
  const Shape none(x.rank(), 0);
  return border.before == none && border.after == none ? kept : emit(border, {kept});
}

Val pad_axis(const Val& x, int64_t axis, int64_t before, int64_t after, double value) {
  Shape befores(x.rank(), 0);
  Shape afters(x.rank(), 0);
  befores[x.axis(axis)] = before;
  afters[x.axis(axis)] = after;
  return pad(x, befores, afters, value);
}

Val repeat(const Val& x, int64_t axis, int64_t times) {
  if (x.dim(axis) == 1 || times == 1) return broadcast(x, with_dim(x, axis, x.dim(axis) * times));
  Shape factors(x.rank(), 1);
  factors[x.axis(axis)] = times;
  return emit(op::Upsample{factors}, {x});
}

Val take(const Val& x, int64_t axis, const Shape& positions) {
  constexpr size_t kMaxRuns = 3;  // Enough for a reflected border or a roll.
  for (const int64_t position : positions) {
    if (position < 0 || position >= x.dim(axis)) {
      fail("The index {} is out of range for an axis of {} elements.", position, x.dim(axis));
    }
  }
  if (positions.empty()) return slice(x, axis, 0, 0);
  const std::vector<Run> runs = runs_of(positions, kMaxRuns);
  if (runs.size() > kMaxRuns || x.is_constant()) return emit(op::Gather{x.axis(axis)}, {x, integer_list(positions)});
  Vals parts;
  for (const auto& [start, count, step] : runs) {
    parts.push_back(step == 0 ? repeat(slice(x, axis, start, 1), axis, count) : slice(x, axis, start, count, step));
  }
  return concat(parts, axis);
}

Val gather(const Val& x, int64_t axis, const Val& indices) {
  axis = x.axis(axis);
  require(!is_float(indices.type()), "integer indices");
  if (!indices.is_constant()) return emit(op::Gather{axis}, {x, indices});
  Shape positions = indices.integers();
  for (int64_t& position : positions) position += position < 0 && position >= -x.dim(axis) ? x.dim(axis) : 0;
  return reshape(take(x, axis, positions),
                 joined(joined(part_of(x.shape(), 0, axis), indices.shape()), part_of(x.shape(), axis + 1)));
}

Val reduce(op::Combine combine, const Val& x, Shape axes) {
  for (int64_t& axis : axes) axis = x.axis(axis);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  if (std::ranges::all_of(axes, [&](int64_t axis) { return x.dim(axis) == 1; })) return x;
  return emit(op::Reduce{combine, axes}, {x});
}

Val sum(const Val& x, int64_t axis) { return reduce(op::Combine::Sum, x, {axis}); }

Val matmul(const Val& a, const Val& b) {
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  return emit(op::MatMul{}, {a, b});
}

}  // namespace pn::importer
