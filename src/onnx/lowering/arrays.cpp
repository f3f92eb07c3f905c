#include "onnx/lowering/arrays.h"

#include <algorithm>
#include <numeric>

#include "onnx/lowering/emitter.h"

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
    const auto continues = [&](int64_t next) {
      return next == run.start + run.count * run.step && (next < 0) == (run.start < 0);
    };
    while (i + run.count < positions.size() && continues(positions[i + run.count])) ++run.count;
    runs.push_back(run);
  }
  return runs;
}

template <class List>
List part_of_list(const List& list, int64_t from, int64_t to) {
  const auto bound = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + std::ssize(list) : at, 0, std::ssize(list));
  };
  return List(list.begin() + bound(from), list.begin() + std::max(bound(from), bound(to)));
}

op::Slice range_on(const Val& x, int64_t axis, const Size& start, const Size& count, int64_t step) {
  op::Slice range{Sizes(x.rank()), Shape(x.rank(), 1), with_dim(x, axis, count)};
  range.starts[x.axis(axis)] = start;
  range.steps[x.axis(axis)] = count.high() > 1 ? step : 1;
  return range;
}

/// Where the indices are known to form a range: that range.
std::optional<op::Count> range_of(const Val& indices, const Size& extent) {
  if (const std::optional<View>& lattice = indices.lattice()) {
    const std::optional<View> list = apply_view(op::Reshape{{indices.count()}}, *lattice);
    if (!list || !highest_index(*list) || !list->strides[0].is_number() || list->strides[0] == 0) return std::nullopt;
    return op::Count{list->offset, list->strides[0], indices.count()};
  }
  const std::optional<Size> only = indices.count() == 1 ? indices.known_size() : std::nullopt;
  if (!only || (only->low() < 0 && only->high() >= 0)) return std::nullopt;
  return op::Count{only->low() < 0 ? *only + extent : *only, 1, 1};
}

}  // namespace

Val scalar(double value, DType type) { return Tensor::filled(type, {}, value); }

Val full(const Sizes& shape, double value, DType type) { return broadcast(scalar(value, type), shape); }

Val integer_list(const Shape& values) { return Tensor::from_integers({std::ssize(values)}, values); }

Val size_list(const Sizes& values) { return Val::of_sizes(values, {std::ssize(values)}); }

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

Val arange(const Size& count, DType type) {
  return cast(count.is_number() ? integer_list(count_up(count.number())) : emit(op::Count{0, 1, count}, {}), type);
}

Shape part_of(const Shape& shape, int64_t from, int64_t to) { return part_of_list(shape, from, to); }

Sizes part_of(const Sizes& shape, int64_t from, int64_t to) { return part_of_list(shape, from, to); }

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Sizes joined(Sizes a, const Sizes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Sizes with_dim(const Val& x, int64_t axis, const Size& extent) {
  Sizes shape = x.shape();
  shape[x.axis(axis)] = extent;
  return shape;
}

DType computing_type(DType type) { return type == DType::F64 ? type : DType::F32; }

Val reshape(const Val& x, Sizes shape) {
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    *open = 1;
    const Size rest = shape.count();
    const Size count = x.count();
    *open = -1;
    if (count.is_number() && rest.is_number() && rest != 0 && count % rest != 0) {
      fail("It cannot reshape {} to {}.", shape_text(x.shape()), shape_text(shape));
    }
    *open = count / rest;
  }
  return shape == x.shape() ? x : emit(op::Reshape{shape}, {x});
}

Val squeeze(const Val& x, int64_t axis) {
  require_equal(x.dim(axis), 1, "an axis of extent 1 to remove");
  Sizes shape = x.shape();
  shape.erase(shape.begin() + x.axis(axis));
  return emit_fitting(op::Reshape{shape}, {x});
}

Val unsqueeze(const Val& x, int64_t axis) {
  require(axis >= -x.rank() - 1 && axis <= x.rank(), "an axis within its output's rank");
  Sizes shape = x.shape();
  shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
  return reshape(x, shape);
}

Val along(const Val& x, int64_t axis, int64_t rank) {
  require(axis >= 0 && axis < rank, "an input with more dimensions");
  Sizes shape(rank, 1);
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

Val ready_to_broadcast(Val x, const Sizes& other) {
  for (int64_t axis = -std::min(x.rank(), std::ssize(other)); axis < 0; ++axis) {
    const Size own = x.dim(axis);
    const Size& facing = other[other.size() + axis];
    if (own.is_number() || own.low() > 1 || facing == 1 || own == facing) continue;
    if (surely_less(own, facing) || surely_less(facing, own)) {
      require_equal(own, 1, "an extent of 1 to broadcast");
      x = emit_fitting(op::Reshape{with_dim(x, axis, 1)}, {x});
    } else if (Emitter::current().depends_on_data(own) && !Emitter::current().depends_on_data(facing)) {
      require_equal((own - 1) * (own - facing), 0, "operands of one size");
      x = emit(op::Gather{x.axis(axis)}, {x, emit(op::Count{0, clamped(own - 1, 0, 1), facing}, {})});
    }
  }
  return x;
}

Val broadcast(const Val& x, const Sizes& shape) {
  return shape == x.shape() ? x : emit(op::Broadcast{shape}, {ready_to_broadcast(x, shape)});
}

Val slice(const Val& x, int64_t axis, const Size& start, const Size& count, int64_t step) {
  if (start == 0 && count == x.dim(axis) && step == 1) return x;
  return emit(range_on(x, axis, start, count, step), {x});
}

Val slice_inside(const Val& x, int64_t axis, const Size& start, const Size& count, int64_t step) {
  if (start == 0 && count == x.dim(axis) && step == 1) return x;
  return emit_fitting(range_on(x, axis, start, count, step), {x});
}

Val element(const Val& x, int64_t axis, const Size& position) { return squeeze(slice(x, axis, position, 1), axis); }

Val concat(const Vals& parts, int64_t axis) {
  require(!parts.empty(), "something to join");
  // Exporters join an empty vector to tensors of any rank.
  Vals filled;
  for (const Val& part : parts) {
    if (part.shape() != Sizes{0} && part.dim(axis) != 0) filled.push_back(part);
  }
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return emit(op::Concat{filled[0].axis(axis)}, filled);
}

Val stack(const Vals& parts, int64_t axis) {
  Vals lifted;
  for (const Val& part : parts) lifted.push_back(unsqueeze(part, axis));
  return concat(lifted, axis);
}

Val pad(const Val& x, const Sizes& before, const Sizes& after, double value) {
  require(std::ssize(before) == x.rank() && std::ssize(after) == x.rank(), "two pads for each axis");
  Val kept = x;
  op::Pad border{before, after, value};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    for (const Size& pad : {before[axis], after[axis]}) {
      require(pad.high() >= -kMaxElements && pad.low() <= kMaxElements, "pads of a sensible size");
    }
    const Size extent = x.dim(axis) + before[axis] + after[axis];
    if (before[axis].low() >= 0 && after[axis].low() >= 0) continue;
    require_at_most(0, extent, "pads that crop no more than there is");
    const Size start = greatest(-before[axis], 0);
    const Size rest = x.dim(axis) - start + least(after[axis], 0);
    const bool only_crops = before[axis].high() <= 0 && after[axis].high() <= 0;
    const Size count = only_crops ? extent : greatest(rest, 0);
    kept = slice_inside(kept, axis, start, count);
    border.before[axis] = before[axis].high() <= 0 ? 0 : least(greatest(before[axis], 0), extent);
    border.after[axis] = extent - count - border.before[axis];
  }
  const Sizes none(x.rank());
  return border.before == none && border.after == none ? kept : emit_fitting(border, {kept});
}

Val pad_axis(const Val& x, int64_t axis, const Size& before, const Size& after, double value) {
  Sizes befores(x.rank());
  Sizes afters(x.rank());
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
  if (positions.empty()) return slice(x, axis, 0, 0);
  const Size extent = x.dim(axis);
  const auto [lowest, highest] = std::ranges::minmax(positions);
  for (const int64_t position : {lowest, highest}) {
    if (position < -extent.high() || position >= extent.high()) {
      fail("The index {} is out of range for an axis of {} elements.", position, extent.high());
    }
    require_at_most(position < 0 ? -position : position + 1, extent, "an axis that is long enough for its indices");
  }
  const std::vector<Run> runs = runs_of(positions, kMaxRuns);
  if (runs.size() > kMaxRuns || x.is_constant()) return emit(op::Gather{x.axis(axis)}, {x, integer_list(positions)});
  Vals parts;
  for (const auto& [first, count, step] : runs) {
    const Val part =
        slice_inside(x, axis, first < 0 ? extent + first : first, step == 0 ? 1 : count, step == 0 ? 1 : step);
    parts.push_back(step == 0 ? repeat(part, axis, count) : part);
  }
  return concat(parts, axis);
}

std::optional<Size> highest_index(const View& lattice) {
  Size highest = lattice.offset;
  for (size_t axis = 0; axis < lattice.shape.size(); ++axis) {
    if (lattice.shape[axis] != 1 && lattice.strides[axis].low() < 0) return std::nullopt;
    highest += (lattice.shape[axis] - 1) * lattice.strides[axis];
  }
  return lattice.offset.low() >= 0 ? std::optional(highest) : std::nullopt;
}

bool require_inside(const Val& indices, const Size& extent) {
  const std::optional<View>& lattice = indices.lattice();
  const std::optional<Size> highest = lattice ? highest_index(*lattice) : std::nullopt;
  if (!highest) return false;
  const Size are_any = least(indices.count(), 1);
  if (!surely_less(*highest, extent))
    require_at_most((*highest + 1) * are_any, extent, "an axis that is long enough for its indices");
  return true;
}

Val gather(const Val& x, int64_t axis, const Val& indices) {
  axis = x.axis(axis);
  require(!is_float(indices.type()), "integer indices");
  const auto shape_for = [&](const Sizes& picked) {
    return joined(joined(part_of(x.shape(), 0, axis), picked), part_of(x.shape(), axis + 1));
  };
  const Size extent = x.dim(axis);
  if (indices.is_constant()) {
    Shape positions = indices.integers();
    const int64_t known_extent = extent.is_number() ? extent.number() : 0;
    for (int64_t& position : positions) position += position < 0 && position >= -known_extent ? known_extent : 0;
    return reshape(take(x, axis, positions), shape_for(indices.shape()));
  }
  if (const Val& source = indices.repeated()) {
    const Sizes lifted = joined(Sizes(indices.rank() - source.rank(), 1), source.shape());
    return broadcast(gather(x, axis, reshape(source, lifted)), shape_for(indices.shape()));
  }
  const std::optional<op::Count> range = range_of(indices, extent);
  const bool is_checked = require_inside(indices, extent);
  if (!range) return emit(op::Gather{axis}, {x, indices});
  return reshape((is_checked ? slice_inside : slice)(x, axis, range->first, range->count, range->step.number()),
                 shape_for(indices.shape()));
}

Val guarded(const Val& x, const Val& allowed) {
  if (allowed.is_constant() && allowed.integer() != 0) return x;
  return emit(op::Gather{0}, {unsqueeze(x, 0), cast(apply(Fn::Not, allowed), DType::I32)});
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
  if (const PackedWeights* weights = b.packed(); weights && a.dim(-1) == b.dim(0)) {
    Vals operands{a};
    for (const Tensor& part : weights->operands()) operands.emplace_back(part);
    return emit(weights->form, operands);
  }
  // With fixed sizes, the angles of rotary positions fold. As a layer, they would be multiplied in 16 bits.
  const bool is_outer = a.dim(-1) == 1 && b.dim(-2) == 1 && !joined(a.shape(), b.shape()).are_numbers();
  return is_outer ? a * b : emit(op::MatMul{}, {a, b});
}

}  // namespace pn::importer
