#include "onnx/lowering/positions.h"

#include <algorithm>

#include "onnx/lowering/arrays.h"

namespace pn::importer {

Val nonzero_positions(const Val& x) {
  const Val flat = reshape(x, {x.count()});
  const Vals found = emit_all(op::Positions{}, {x.type() == DType::Bool ? flat : apply(Fn::Not, equal(flat, 0))});
  return slice_inside(found[0], 0, 0, found[1].size(x.count()));
}

Val axes_as_flags(const Val& axes, int64_t rank) {
  return placed_on_axes(full({rank}, 0, DType::I64), axes, full(axes.shape(), 1, DType::I64)) > 0;
}

Val placed_on_axes(const Val& defaults, const Val& axes, const Val& values) {
  return axes.count() == 0 ? defaults : emit(op::Scatter{}, {defaults, axes, values});
}

Val without_flagged_axes(const Val& x, const Val& flags, int64_t count) {
  const Val kept = slice(emit(op::Positions{}, {apply(Fn::Not, flags)}), 0, 0, x.rank() - count);
  Shape typical = x.shape().typical();
  for (int64_t i = 0; i < count && !typical.empty(); ++i) typical.erase(std::ranges::min_element(typical));
  return reshape(x, gather(size_list(x.shape()), 0, kept).sizes({}, typical));
}

Size size_or_zero(const Val& number, const std::optional<Size>& limit) { return maximum(number, 0).size(limit); }

}  // namespace pn::importer
