// Operators that take regular parts of a tensor. They are views, unless a step or an axis is known only at run time.
#include <algorithm>
#include <numeric>

#include "onnx/lowering/formula.h"
#include "onnx/lowering/operator.h"
#include "onnx/lowering/positions.h"

namespace pn::importer {
namespace {

/// A start or an end as data: counted from the end if it is negative, and then clamped.
Val bound_as_data(const Val& at, const Size& extent, const Operand& lowest, const Operand& highest) {
  return clamp(where(at < 0, at + amount(extent), at), lowest, highest);
}

/// The same as a size.
Size bound_as_size(const Val& at, const Size& extent, int64_t lowest, const Size& highest) {
  const std::optional<Size> known = at.known_size();
  if (!known) {
    const Val inside = bound_as_data(at, extent, static_cast<double>(lowest), amount(highest));
    const Size found = size_or_zero(lowest == 0 ? inside : inside + 1, greatest(highest - lowest, 0)) + lowest;
    return highest.low() < lowest ? least(found, highest) : found;
  }
  // Exporters write "to the end" as the largest int32 or int64.
  const int64_t far = extent.is_number() ? kMaxElements : INT32_MAX;
  if (known->low() >= far) return highest;
  if (known->high() <= -far) return least(lowest, highest);
  return clamped(*known + extent * is_less(*known, 0), lowest, highest);
}

void narrow(op::Slice& range, int64_t axis, const Val& start, const Val& end, int64_t step) {
  const Size extent = range.shape[axis];
  if (extent == 0) return;
  const Size highest = step > 0 ? extent : extent - 1;
  const Size first = bound_as_size(start, extent, 0, highest);
  const Size last = bound_as_size(end, extent, step > 0 ? 0 : -1, highest);
  range.starts[axis] = first;
  range.shape[axis] = ceil_div(greatest(step > 0 ? last - first : first - last, 0), std::abs(step));
  range.steps[axis] = range.shape[axis].high() > 1 ? step : 1;
}

Val slice_by_run_time_step(const Val& x, int64_t axis, const Val& start, const Val& end, const Val& any_step) {
  const Size extent = x.dim(axis);
  const Val step = guarded(clamp(any_step, -kMaxElements, kMaxElements), apply(Fn::Not, equal(any_step, 0)));
  const Val backwards = cast(step < 0, DType::I64);
  const Val first = bound_as_data(start, extent, 0, amount(extent) - backwards);
  const Val last = bound_as_data(end, extent, 0 - backwards, amount(extent) - backwards);
  return gather(x, axis,
                arange(size_or_zero((last - first + step - apply(Fn::Sign, step)) / step, extent)) * step + first);
}

Val lower_slice(const Call& call) {
  Val x = call[0];
  Val starts = call.list("starts", 1);
  Val ends = call.list("ends", 2);
  Val axes = call.list("axes", 3) ? call.list("axes", 3) : arange(starts.count());
  Val steps = call[4] ? call.list("steps", 4) : full(starts.shape(), 1, DType::I64);
  require(ends.count() == starts.count() && axes.count() == starts.count() && steps.count() == starts.count(),
          "starts, ends, axes and steps of one length");
  if (!axes.is_constant()) {
    starts = placed_on_axes(full({x.rank()}, 0, DType::I64), axes, starts);
    ends = placed_on_axes(size_list(x.shape()), axes, ends);
    steps = call[4] ? placed_on_axes(full({x.rank()}, 1, DType::I64), axes, steps) : full({x.rank()}, 1, DType::I64);
    axes = arange(x.rank());
  }
  const Shape sliced = axes.integers();
  if (!steps.is_constant()) {
    for (size_t i = 0; i < sliced.size(); ++i) {
      x = slice_by_run_time_step(x, sliced[i], element(starts, 0, i), element(ends, 0, i), element(steps, 0, i));
    }
    return x;
  }
  const op::Slice whole{Sizes(x.rank()), Shape(x.rank(), 1), x.shape()};
  op::Slice range = whole;
  for (size_t i = 0; i < sliced.size(); ++i) {
    const int64_t step = std::clamp(steps.integers()[i], -kMaxElements, kMaxElements);
    require(step != 0, "steps that are not zero");
    require(std::ranges::count(sliced, x.axis(sliced[i]), [&](int64_t axis) { return x.axis(axis); }) == 1,
            "each axis only once");
    narrow(range, x.axis(sliced[i]), element(starts, 0, i), element(ends, 0, i), step);
  }
  return range == whole ? x : emit_fitting(range, {x});
}

Vals lower_split(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const Size extent = call[0].dim(axis);
  const Val stated = call.list("split", 1);
  Sizes sizes = stated ? stated.sizes(extent) : Sizes();
  if (sizes.empty() && !extent.is_number() && !call.has("num_outputs")) {
    sizes.assign(call.output_count(), extent / call.output_count());
  } else if (sizes.empty()) {
    const Size size = ceil_div(extent, call.output_count());
    for (int64_t i = 1; i < call.output_count(); ++i) sizes.push_back(clamped(extent - size * (i - 1), 0, size));
    sizes.push_back(extent - std::accumulate(sizes.begin(), sizes.end(), Size()));
  }
  constexpr std::string_view kWhat = "sizes that add up to its axis, one for each output";
  require(std::ssize(sizes) == call.output_count(), kWhat);
  require_equal(std::accumulate(sizes.begin(), sizes.end(), Size()), extent, kWhat);
  Vals parts;
  Size start;
  for (const Size& size : sizes) {
    if (stated) require_at_most(0, size, "sizes that are not negative");
    parts.push_back(slice_inside(call[0], axis, start, size));
    start += size;
  }
  return parts;
}

const Family kSlicing{"Layout",
                      {{"Slice", "axes ends starts", lower_slice}, {"Split", "axis num_outputs split", lower_split}}};

}  // namespace
}  // namespace pn::importer
