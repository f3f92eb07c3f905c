// Resize works one axis at a time. Where each output comes from is worked out here, so the graph only picks and mixes.
#include <algorithm>
#include <cmath>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

struct ResizedAxis {
  int64_t axis, from, to;
  double scale;
  double roi_start = 0, roi_end = 1;
};

std::vector<ResizedAxis> resized_axes(const Call& call) {
  const Val& x = call[0];
  const bool old_form = call.opset() < 11 || call.type() == "Upsample";
  Val scales = call[old_form ? 1 : 2];
  if (const Attribute* stated = call.find("scales"))
    scales = Tensor::from_floats({std::ssize(stated->reals)}, stated->reals);
  const bool by_size = call[3] && call[3].count() > 0;
  const Tensor& given = by_size ? call[3].tensor() : scales.tensor();
  const Shape axes = call.integers("axes", count_up(x.rank()));
  require(given.count() == std::ssize(axes), "one scale or size for each axis");

  std::vector<ResizedAxis> resized;
  for (int64_t i = 0; i < given.count(); ++i) {
    const auto from = static_cast<double>(x.dim(axes[i]));
    const double to = by_size ? given.real(i) : std::floor(static_cast<float>(from * given.real(i)));
    require(to >= 0 && to <= INT32_MAX && (from > 0 || to == 0), "scales or sizes that give from 0 to 2^31 elements");
    resized.push_back({x.axis(axes[i]), x.dim(axes[i]), static_cast<int64_t>(to),
                       by_size ? to / std::max(from, 1.0) : given.real(i)});
    if (call.text("coordinate_transformation_mode") != "tf_crop_and_resize" || !call[1] || call[1].count() == 0)
      continue;
    require(call[1].count() == 2 * given.count(), "a start and an end for each axis in its roi");
    resized.back().roi_start = call[1].tensor().real(i);
    resized.back().roi_end = call[1].tensor().real(i + given.count());
  }
  const auto policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (by_size && policy != "stretch") {
    const auto [least, most] = std::ranges::minmax(resized, {}, &ResizedAxis::scale);
    for (ResizedAxis& axis : resized) {
      axis.scale = policy == "not_larger" ? least.scale : most.scale;
      axis.to = std::llround(axis.scale * static_cast<double>(axis.from));
    }
  }
  return resized;
}

/// The input coordinate of each output position.
std::vector<double> source_coordinates(const Call& call, const ResizedAxis& axis) {
  const auto mode = call.opset() < 11 || call.type() == "Upsample"
                        ? "asymmetric"
                        : call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const auto from = static_cast<double>(axis.from);
  const auto to = static_cast<double>(axis.to);
  const auto source = [&](double i) {
    if (mode == "asymmetric") return i / axis.scale;
    if (mode == "tf_half_pixel_for_nn") return (i + 0.5) / axis.scale;
    if (mode == "align_corners") return to > 1 ? i * (from - 1) / (to - 1) : 0;
    if (mode == "tf_crop_and_resize") {
      return (axis.roi_start + (axis.roi_end - axis.roi_start) * (to > 1 ? i / (to - 1) : 0.5)) * (from - 1);
    }
    if (mode == "pytorch_half_pixel" && to <= 1) return 0.0;
    return (i + 0.5) / axis.scale - 0.5 + (mode == "half_pixel_symmetric" ? (from - to / axis.scale) / 2 : 0);
  };
  std::vector<double> coordinates(table_size({axis.to}));
  for (int64_t i = 0; i < axis.to; ++i) {
    // Rounded as runtimes hold it, so that 2.9999999999 does not floor to 2.
    coordinates[i] = static_cast<float>(source(static_cast<double>(i)));
    require(std::fabs(coordinates[i]) < 0x1p40, "finite coordinates");
  }
  return coordinates;
}

Shape nearest_positions(const Call& call, const ResizedAxis& axis) {
  auto mode = call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (call.opset() < 11 || call.type() == "Upsample") mode = axis.scale < 1 ? "ceil" : "floor";
  Shape positions;
  for (const double at : source_coordinates(call, axis)) {
    const double rounded = mode == "floor"               ? std::floor(at)
                           : mode == "ceil"              ? std::ceil(at)
                           : mode == "round_prefer_ceil" ? std::floor(at + 0.5)
                                                         : std::ceil(at - 0.5);
    positions.push_back(std::clamp<int64_t>(static_cast<int64_t>(rounded), 0, axis.from - 1));
  }
  return positions;
}

Val resize_nearest(const Call& call, Val x, const std::vector<ResizedAxis>& axes) {
  const Shape ones(x.rank(), 1);
  Shape factors = ones;
  for (const ResizedAxis& axis : axes) {
    const Shape positions = nearest_positions(call, axis);
    const int64_t factor = axis.to / axis.from;
    bool repeats = axis.to % axis.from == 0;
    for (int64_t i = 0; i < axis.to && repeats; ++i) repeats = positions[i] == i / factor;
    if (repeats) {
      factors[axis.axis] = factor;
    } else {
      x = take(x, axis.axis, positions);
    }
  }
  return factors == ones ? x : emit(op::Upsample{factors}, {x});
}

double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
}

/// For each tap, the input position and the weight that it has in each output.
struct Taps {
  std::vector<Shape> positions;
  std::vector<std::vector<double>> weights;
};

Taps filter_taps(const Call& call, const ResizedAxis& axis, bool cubic) {
  const double squeeze = call.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
  const double reach = std::ceil((cubic ? 2 : 1) / squeeze);
  require(reach < 4096, "to shrink less than 2048 times with antialiasing");
  const auto count = static_cast<int64_t>(2 * reach);
  table_size({count, axis.to});
  const double a = call.real("cubic_coeff_a", -0.75F);
  const bool exclude_outside = call.flag("exclude_outside");
  Taps taps{std::vector<Shape>(count), std::vector<std::vector<double>>(count)};
  for (const double at : source_coordinates(call, axis)) {
    double total = 0;
    for (int64_t tap = 0; tap < count; ++tap) {
      const auto position = static_cast<int64_t>(std::floor(at) - reach) + 1 + tap;
      const double distance = std::fabs(static_cast<double>(position) - at) * squeeze;
      const int64_t inside = std::clamp<int64_t>(position, 0, axis.from - 1);
      const double weight = cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
      taps.positions[tap].push_back(inside);
      total += taps.weights[tap].emplace_back(exclude_outside && inside != position ? 0 : weight);
    }
    for (std::vector<double>& weights : taps.weights) weights.back() /= total == 0 ? 1 : total;
  }
  return taps;
}

Val interpolate_axis(const Val& x, const ResizedAxis& axis, const Taps& taps) {
  Vals terms;
  for (size_t tap = 0; tap < taps.weights.size(); ++tap) {
    const std::vector<double>& weights = taps.weights[tap];
    if (std::ranges::count(weights, 0.0) == axis.to) continue;
    const Val picked = take(x, axis.axis, taps.positions[tap]);
    if (std::ranges::count(weights, 1.0) == axis.to) {
      terms.push_back(picked);
    } else {
      terms.push_back(picked * along(table({axis.to}, weights, computing_type(x.type())), axis.axis, x.rank()));
    }
  }
  if (terms.empty()) return full(with_dim(x, axis.axis, axis.to), 0, x.type());
  for (size_t i = 1; i < terms.size(); ++i) terms[0] = terms[0] + terms[i];
  return terms[0];
}

Val resize_smoothly(const Call& call, const Val& input, std::vector<ResizedAxis> axes, bool cubic) {
  Val x = is_float(input.type()) ? input : cast(input, DType::F32);
  std::ranges::reverse(axes);  // The innermost axis is the dearest to pick from, so it goes while the tensor is small.
  for (const ResizedAxis& axis : axes) x = interpolate_axis(x, axis, filter_taps(call, axis, cubic));
  return is_float(input.type()) ? x : cast(apply(Fn::Round, x), input.type());
}

Val lower_resize(const Call& call) {
  const std::vector<ResizedAxis> axes = resized_axes(call);
  Shape shape = call[0].shape();
  for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
  if (element_count(shape) == 0) return Tensor(call[0].type(), shape);
  const auto mode = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  Val y =
      mode == "nearest" ? resize_nearest(call, call[0], axes) : resize_smoothly(call, call[0], axes, mode == "cubic");
  if (call.text("coordinate_transformation_mode") != "tf_crop_and_resize") return y;
  for (const ResizedAxis& axis : axes) {
    const Val at = along(table({axis.to}, source_coordinates(call, axis), DType::F64), axis.axis, y.rank());
    y = where((at < 0) | (at > static_cast<double>(axis.from - 1)), call.real("extrapolation_value", 0), y);
  }
  return y;
}

const Family kResize{
    "Resampling",
    {
        {"Resize",
         "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
         "keep_aspect_ratio_policy mode nearest_mode",
         lower_resize, "Every mode."},
        {"Upsample", "mode scales", lower_resize},
    }};

}  // namespace
}  // namespace pn::importer
