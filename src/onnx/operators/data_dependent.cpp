// Operators whose output size depends on their input's values. Each finds all that it could give, and measures how
// much of that counts.
#include <cmath>

#include "onnx/lowering/operator.h"
#include "onnx/lowering/positions.h"
#include "onnx/lowering/region.h"

namespace pn::importer {
namespace {

/// For each axis of `shape`, where these row-major positions lie on it.
Vals coordinates_in(const Sizes& shape, const Val& positions) {
  const Sizes strides = shape.strides();
  Vals coordinates;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Val steps = strides[axis] == 1 ? positions : positions / amount(strides[axis]);
    coordinates.push_back(axis == 0 ? steps : apply(Fn::Mod, {steps, amount(shape[axis])}));
  }
  return coordinates;
}

Val lower_non_zero(const Call& call) {
  const Val positions = nonzero_positions(call[0]);
  if (call[0].rank() == 0) return full({0, positions.count()}, 0, DType::I64);
  return stack(coordinates_in(call[0].shape(), positions), 0);
}

Val lower_compress(const Call& call) {
  const Val x = call.has("axis") ? call[0] : reshape(call[0], {-1});
  return gather(x, call.integer("axis", 0), nonzero_positions(call[1]));
}

/// The positions of a list's elements from the smallest up. It keeps the order of ties, and NaN goes last.
Val sorting_order(const Val& list) { return emit_all(op::TopK{0, list.dim(0), false}, {list})[1]; }

Val lexical_order(const Val& rows) {
  Val order = arange(rows.dim(0));
  if (rows.dim(1) == 0) return order;
  if (rows.dim(1) == 1) return sorting_order(squeeze(rows, 1));
  return iterate(rows.dim(1), {order}, [&](const Val& turn, const Vals& state) {
    const Val column = gather(rows, 1, amount(rows.dim(1) - 1) - turn);
    return Vals{gather(state[0], 0, sorting_order(gather(column, 0, state[0])))};
  })[0];
}

/// The list whose element at order[i] is values[i].
Val unpermuted(const Val& values, const Val& order) { return emit(op::Scatter{}, {values, order, values}); }

Vals lower_unique(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const Val x = call.has("axis") ? call[0] : reshape(call[0], {-1});
  const Size count = x.dim(axis);
  if (count == 0) return {x, arange(0), arange(0), arange(0)};
  const Val rows = reshape(move_axis(x.type() == DType::Bool ? cast(x, DType::I32) : x, axis, 0),
                           {count, with_dim(x, axis, 1).count()});
  const Val order = lexical_order(rows);
  const Val places = arange(count);
  const Val sorted = gather(rows, 0, order);
  const Val earlier = gather(sorted, 0, maximum(places - 1, 0));
  Val same = equal(sorted, earlier);
  if (is_float(x.type())) same = same | (apply(Fn::IsNan, sorted) & apply(Fn::IsNan, earlier));
  const Val is_first = (squeeze(sum(cast(apply(Fn::Not, same), DType::I32), 1), 1) > 0) | equal(places, 0);
  const Val starts = nonzero_positions(is_first);
  Val firsts = gather(order, 0, starts);
  Val groups = emit(op::Accumulate{}, {cast(is_first, DType::I64)}) - 1;
  Val counts = slice_inside(concat({starts, size_list({count})}, 0), 0, 1, starts.count()) - starts;
  if (!call.flag("sorted", true)) {
    const Val by_appearance = sorting_order(firsts);
    firsts = gather(firsts, 0, by_appearance);
    counts = gather(counts, 0, by_appearance);
    groups = gather(unpermuted(arange(starts.count()), by_appearance), 0, groups);
  }
  return {gather(x, axis, firsts), firsts, unpermuted(groups, order), counts};
}

Val lower_non_max_suppression(const Call& call) {
  const Val boxes = cast(call[0].of_rank(3), DType::F32);
  const Val scores = cast(call[1].of_rank(3), DType::F32);
  require_equal(boxes.shape(), {scores.dim(0), scores.dim(2), 4}, "four coordinates for each scored box");
  const Val a = slice(boxes, 2, 0, 2);
  const Val b = slice(boxes, 2, 2, 2);
  const Val corners =
      concat(call.flag("center_point_box") ? Vals{a - b / 2, a + b / 2} : Vals{minimum(a, b), maximum(a, b)}, 2);
  const auto setting = [&](size_t input, double fallback, DType type) {
    return call[input] && call[input].count() != 0 ? cast(reshape(call[input], {}), type) : scalar(fallback, type);
  };
  const Val most = setting(2, 0, DType::I64);
  const Size limit = most.known_size() ? least(greatest(most.size(), 0), scores.dim(2))
                                       : size_or_zero(minimum(most, amount(scores.dim(2))), scores.dim(2));
  const Val picks = emit_fitting(op::PickBoxes{limit},
                                 {corners, scores, setting(3, 0, DType::F32), setting(4, -HUGE_VAL, DType::F32)});
  const Val positions = nonzero_positions(picks >= 0);
  Vals columns = coordinates_in(picks.shape(), positions);
  columns[2] = gather(reshape(picks, {picks.count()}), 0, positions);
  return stack(columns, 1);
}

const Family kDataDependent{"Data-dependent sizes",
                            {
                                {"Compress", "axis", lower_compress},
                                {"NonMaxSuppression", "center_point_box", lower_non_max_suppression},
                                {"NonZero", "", lower_non_zero},
                                {"Unique", "axis sorted", lower_unique},
                            }};

}  // namespace
}  // namespace pn::importer
