#include <algorithm>
#include <cmath>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

int64_t border_source(std::string_view mode, int64_t position, int64_t extent) {
  if (mode == "edge" || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = mode == "wrap" ? extent : 2 * extent - 2;
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

/// Crops first, as ONNX Runtime does.
Val pad_from_inside(const Val& x, std::string_view mode, int64_t axis, int64_t before, int64_t after) {
  const Val kept = pad_axis(x, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  if (before <= 0 && after <= 0) return kept;
  const int64_t extent = kept.dim(axis);
  require(extent > 0, "an input that is not empty");
  const auto border = [&](int64_t first, int64_t count) {
    Shape positions = count_up(std::max<int64_t>(count, 0));
    for (int64_t& position : positions) position = border_source(mode, position + first, extent);
    return take(kept, axis, positions);
  };
  return concat({border(-std::max<int64_t>(before, 0), before), kept, border(extent, after)}, axis);
}

Val lower_pad(const Call& call) {
  Val x = call[0];
  const Shape pads = call.integers_or_input("pads", 1);
  const Shape axes = call[3] ? call[3].integers() : count_up(x.rank());
  require(pads.size() == 2 * axes.size(), "two pads for each axis");
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[x.axis(axes[i])] = pads[i];
    after[x.axis(axes[i])] = pads[i + axes.size()];
  }
  if (const auto mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"}); mode != "constant") {
    for (int64_t axis = 0; axis < x.rank(); ++axis) x = pad_from_inside(x, mode, axis, before[axis], after[axis]);
    return x;
  }
  if (!call[2] || call[2].count() == 0) return pad(x, before, after, call.real("value", 0));
  // The primitive holds its value in a double, which a large int64 does not fit.
  if (call[2].is_constant() && (is_float(x.type()) || std::fabs(call[2].real()) < 0x1p53)) {
    return pad(x, before, after, call[2].real());
  }
  return where(pad(full(x.shape(), 1, DType::Bool), before, after), pad(x, before, after), reshape(call[2], {}));
}

Val lower_center_crop_pad(const Call& call) {
  Val x = call[0];
  const Shape sizes = call[1].integers();
  const Shape axes = call.integers("axes", count_up(x.rank()));
  require(sizes.size() == axes.size() && element_count(sizes) >= 0, "one size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - x.dim(axes[i]);
    x = pad_axis(x, axes[i], growth / 2, growth - growth / 2);
  }
  return x;
}

const Family kPadding{"Layout",
                      {{"CenterCropPad", "axes", lower_center_crop_pad}, {"Pad", "mode pads value", lower_pad}}};

}  // namespace
}  // namespace pn::importer
