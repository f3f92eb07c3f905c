#include <algorithm>
#include <cmath>

#include "onnx/lowering/operator.h"
#include "onnx/lowering/positions.h"

namespace pn::importer {
namespace {

Val border_sources(std::string_view mode, const Val& positions, const Size& extent) {
  if (mode == "edge") return clamp(positions, 0, amount(extent - 1));
  if (mode == "wrap") return apply(Fn::Mod, {positions, amount(extent)});
  const Operand period = amount(greatest(extent * 2 - 2, 1));
  const Val phase = apply(Fn::Mod, {positions, period});
  return minimum(phase, period - phase);
}

/// The `count` elements before the start of an axis, or after its end.
Val border_of(const Val& x, std::string_view mode, int64_t axis, const Size& count, bool at_end) {
  const Size extent = x.dim(axis);
  if (count == 0) return slice(x, axis, 0, 0);
  if (!extent.is_number() && count.is_number()) {
    if (mode == "edge") return repeat(slice_inside(x, axis, at_end ? extent - 1 : 0, 1), axis, count.number());
    if (mode == "wrap" && surely_at_most(count, extent)) return slice(x, axis, at_end ? 0 : extent - count, count);
    if (mode == "reflect") {
      require_at_most(count + 1, extent, "an input that is longer than the border that it reflects");
      return slice_inside(x, axis, at_end ? extent - 2 : count, count, -1);
    }
  }
  return gather(x, axis, border_sources(mode, arange(count) + amount(at_end ? extent : -count), extent));
}

/// Crops first, as ONNX Runtime does.
Val pad_from_inside(const Val& x, std::string_view mode, int64_t axis, const Size& before, const Size& after) {
  const Val kept = pad_axis(x, axis, least(before, 0), least(after, 0));
  if (before.high() <= 0 && after.high() <= 0) return kept;
  if (before.low() > 0 || after.low() > 0) require_at_most(1, kept.dim(axis), "an input that is not empty");
  return concat({border_of(kept, mode, axis, greatest(before, 0), false), kept,
                 border_of(kept, mode, axis, greatest(after, 0), true)},
                axis);
}

/// The pads at one end of each axis.
struct EndPads {
  /// Of a pad that is data, `pads` holds what it adds and `crops` what it takes away. Else that is 0.
  Sizes pads, crops;

  EndPads(const Val& x, const Val& list) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const Val pad = element(list, 0, axis);
      const bool is_known = pad.known_size().has_value();
      pads.push_back(is_known ? pad.size() : maximum(pad, 0).size({}, 1));
      crops.push_back(is_known ? 0 : maximum(0 - pad, 0).size({}, 0));
    }
  }
};

Val cropped(Val x, const EndPads& start, const EndPads& end) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size kept = x.dim(axis) - start.crops[axis] - end.crops[axis];
    require_at_most(0, kept, "pads that crop no more than there is");
    x = slice_inside(x, axis, start.crops[axis], kept);
  }
  return x;
}

Val pad_with_constant(const Call& call, const Sizes& before, const Sizes& after) {
  const Val& x = call[0];
  if (!call[2] || call[2].count() == 0) return pad(x, before, after, call.real("value", 0));
  // The primitive holds its value in a double, which a large int64 does not fit.
  if (call[2].is_constant() && (is_float(x.type()) || std::fabs(call[2].real()) < 0x1p53)) {
    return pad(x, before, after, call[2].real());
  }
  return where(pad(full(x.shape(), 1, DType::Bool), before, after), pad(x, before, after), reshape(call[2], {}));
}

Val lower_pad(const Call& call) {
  Val x = call[0];
  const Val pads = call.list("pads", 1);
  const Val axes = call[3] ? call.list("axes", 3) : arange(x.rank());
  require(pads.count() == axes.count() * 2, "two pads for each axis");
  const auto half = [&](const Size& first) {
    const Val own = slice(pads, 0, first, axes.count());
    return EndPads(x, call[3] ? placed_on_axes(full({x.rank()}, 0, DType::I64), axes, own) : own);
  };
  const EndPads start = half(0);
  const EndPads end = half(axes.count());
  const auto mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return cropped(pad_with_constant(call, start.pads, end.pads), start, end);
  x = cropped(x, start, end);
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = pad_from_inside(x, mode, axis, start.pads[axis], end.pads[axis]);
  return x;
}

Val lower_center_crop_pad(const Call& call) {
  Val x = call[0];
  const Sizes sizes = call[1].sizes();
  const Shape axes = call.integers("axes", count_up(x.rank()));
  require(sizes.size() == axes.size() && sizes.count().high() >= 0, "one size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size growth = sizes[i] - x.dim(axes[i]);
    const Size before = greatest(growth, 0) / 2 - greatest(-growth, 0) / 2;
    x = pad_axis(x, axes[i], before, growth - before);
  }
  return x;
}

const Family kPadding{"Layout",
                      {{"CenterCropPad", "axes", lower_center_crop_pad}, {"Pad", "mode pads value", lower_pad}}};

}  // namespace
}  // namespace pn::importer
