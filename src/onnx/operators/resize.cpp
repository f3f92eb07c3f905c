// Resize works one axis at a time. Coordinates are computed in FP32, step for step as ONNX Runtime does, since a
// rounding may move a pixel. With fixed sizes they fold, and the graph only picks and mixes.
#include <algorithm>
#include <cmath>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

struct ResizedAxis {
  int64_t axis;
  Size from, to;
  Val scale, roi_start, roi_end;  // FP32 scalars.
};

bool is_old_resize(const Call& call) { return call.opset() < 11 || call.type() == "Upsample"; }

std::string_view coordinate_mode(const Call& call) {
  if (is_old_resize(call)) return "asymmetric";
  return call.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                      "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

Size scaled_extent(const Size& from, const Val& scale) {
  if (const std::optional<Size> whole = scale.known_size(); whole && !from.is_number()) return from * *whole;
  return cast(as_data(from, DType::F32) * scale, DType::I64).size();
}

void keep_aspect_ratio(std::vector<ResizedAxis>& axes, Fn pick) {
  Val scale;
  for (const ResizedAxis& axis : axes) scale = scale ? apply(pick, {scale, axis.scale}) : axis.scale;
  for (ResizedAxis& axis : axes) {
    axis.scale = scale;
    axis.to = cast(cast(scale * as_data(axis.from, DType::F32), DType::F64) + 0.5, DType::I64).size();
  }
}

std::vector<ResizedAxis> resized_axes(const Call& call) {
  const Val& x = call[0];
  Val scales = call[is_old_resize(call) ? 1 : 2];
  if (const Attribute* stated = call.find("scales"))
    scales = Tensor::from_floats({std::ssize(stated->reals)}, stated->reals);
  const bool by_size = call[3] && call[3].count() != 0;
  const Shape axes = call.integers("axes", count_up(x.rank()));
  require_equal((by_size ? call[3] : scales).count(), axes.size(), "one scale or size for each axis");
  const bool crops = coordinate_mode(call) == "tf_crop_and_resize" && call[1] && call[1].count() != 0;
  if (crops) require_equal(call[1].count(), 2 * axes.size(), "a start and an end for each axis in its roi");
  const auto entry = [](const Val& list, size_t i) { return cast(element(reshape(list, {-1}), 0, i), DType::F32); };

  const Sizes sizes = by_size ? call[3].sizes() : Sizes();
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size from = x.dim(axes[i]);
    Val scale = by_size ? as_data(sizes[i], DType::F32) / as_data(from == 0 ? 1 : from, DType::F32) : entry(scales, i);
    const Size to = by_size ? sizes[i] : scaled_extent(from, scale);
    if (const std::optional<Size> whole = to.divided_exactly(from); by_size && whole)
      scale = as_data(*whole, DType::F32);
    constexpr std::string_view kWhat = "scales or sizes that give from 0 to 2^31 elements";
    require(to.low() <= INT32_MAX && (from != 0 || to.low() <= 0), kWhat);
    require_at_most(0, to, kWhat);
    resized.push_back({x.axis(axes[i]), from, to, scale, crops ? entry(call[1], i) : scalar(0, DType::F32),
                       crops ? entry(call[1], i + axes.size()) : scalar(1, DType::F32)});
  }
  const auto policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (by_size && policy != "stretch") keep_aspect_ratio(resized, policy == "not_larger" ? Fn::Min : Fn::Max);
  std::erase_if(resized, [&](const ResizedAxis& axis) {
    return !crops && axis.to == axis.from && axis.scale.known_size() == Size(1);
  });
  return resized;
}

/// The input coordinate of each output position.
Val source_coordinates(const Call& call, const ResizedAxis& axis) {
  const auto mode = coordinate_mode(call);
  const auto real = [](const Size& size) { return as_data(size, DType::F32); };
  Val i = arange(axis.to, DType::F32);
  const auto unless_single = [&](const Val& usual, const Operand& single) {
    return axis.to.low() > 1 ? usual : where(as_data(axis.to) > 1, usual, single);
  };
  if (mode == "asymmetric") return i / axis.scale;
  if (mode == "tf_half_pixel_for_nn") return where(equal(axis.scale, 1), i, (i + 0.5) / axis.scale);
  const Val steps = real(greatest(axis.to - 1, 1));
  if (mode == "align_corners") return i * real(axis.from - 1) / steps;
  if (mode == "tf_crop_and_resize") {
    const Val last = real(axis.from - 1);
    return unless_single(axis.roi_start * last + i * (axis.roi_end - axis.roi_start) * last / steps,
                         (axis.roi_start + axis.roi_end) * 0.5 * last);
  }
  const Val centred = (i + 0.5) / axis.scale;
  if (mode == "half_pixel") return centred - 0.5;
  if (mode == "pytorch_half_pixel") return unless_single(centred - 0.5, 0);
  return real(axis.from) / 2 * (1 - real(axis.to) / (axis.scale * real(axis.from))) + centred - 0.5;
}

Val inside_axis(const Val& positions, const ResizedAxis& axis) {
  return clamp(cast(positions, DType::I64), 0, amount(axis.from - 1));
}

Val nearest_positions(const Call& call, const ResizedAxis& axis) {
  const auto mode = call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const Val at = source_coordinates(call, axis);
  if (is_old_resize(call)) return inside_axis(where(axis.scale < 1, apply(Fn::Ceil, at), at), axis);
  if (mode == "floor" || mode == "ceil") return inside_axis(apply(mode == "floor" ? Fn::Floor : Fn::Ceil, at), axis);
  const Val low = apply(Fn::Floor, at);
  return inside_axis(where(mode == "round_prefer_ceil" ? at - low >= 0.5 : at - low > 0.5, low + 1, low), axis);
}

/// How many times each element is repeated, if that is all that happens.
std::optional<int64_t> repetitions(const Call& call, ResizedAxis axis) {
  const std::optional<Size> factor = axis.to.divided_exactly(axis.from);
  if (!factor || !factor->is_number() || !axis.scale.is_constant()) return std::nullopt;
  if (!axis.from.is_number()) {
    // With a whole scale every element is treated alike, so a few stand for any number of them.
    const bool stretches = coordinate_mode(call) == "align_corners" || coordinate_mode(call) == "tf_crop_and_resize";
    if (stretches || axis.scale.known_size() != factor) return std::nullopt;
    axis.from = 4;
    axis.to = *factor * 4;
  }
  const Val positions = nearest_positions(call, axis);
  if (!positions.is_constant()) return std::nullopt;
  return positions.integers() == (arange(axis.to) / amount(*factor)).integers() ? std::optional(factor->number())
                                                                                : std::nullopt;
}

Val resize_nearest(const Call& call, Val x, const std::vector<ResizedAxis>& axes) {
  const Shape ones(x.rank(), 1);
  Shape factors = ones;
  for (const ResizedAxis& axis : axes) {
    if (const std::optional<int64_t> factor = repetitions(call, axis)) {
      factors[axis.axis] = *factor;
    } else {
      x = gather(x, axis.axis, nearest_positions(call, axis));
    }
  }
  return factors == ones ? x : emit(op::Upsample{factors}, {x});
}

Val cubic_weights(const Val& d, double a) {
  return where(d <= 1, (d * (a + 2) - (a + 3)) * d * d + 1, where(d < 2, ((d - 5) * d + 8) * d * a - 4 * a, 0));
}

/// The input position and the weight of each tap in each output: both are [taps, outputs].
struct Taps {
  Val positions, weights;
};

Taps filter_taps(const Call& call, const ResizedAxis& axis, bool cubic, DType type) {
  const bool antialias = call.flag("antialias");
  const Val squeeze = antialias ? minimum(axis.scale, 1) : scalar(1, DType::F32);
  const Size reach = cast(apply(Fn::Ceil, (cubic ? 2 : 1) / squeeze), DType::I64).size();
  require(reach.low() < 4096, "to shrink less than 2048 times with antialiasing");
  const Val at = cast(source_coordinates(call, axis), type);
  const Val positions = apply(Fn::Floor, at) + unsqueeze(arange(reach * 2, type) - amount(reach - 1, type), 1);
  const Val distances = apply(Fn::Abs, positions - at) * cast(squeeze, type);
  Val weights = cubic ? cubic_weights(distances, call.real("cubic_coeff_a", -0.75F)) : maximum(1 - distances, 0);
  const bool excludes = call.flag("exclude_outside");
  if (excludes) weights = where((positions < 0) | (positions >= amount(axis.from, type)), 0, weights);
  if (excludes || antialias) {
    const Val total = sum(weights, 0);
    weights = weights / where(equal(total, 0), 1, total);
  }
  return {inside_axis(positions, axis), weights};
}

Val interpolate_axis(const Val& x, const ResizedAxis& axis, const Taps& taps) {
  if (!taps.weights.dim(0).is_number()) {
    const Sizes shape = joined(taps.weights.shape(), Sizes(x.rank() - axis.axis - 1, 1));
    return squeeze(sum(gather(x, axis.axis, taps.positions) * reshape(taps.weights, shape), axis.axis), axis.axis);
  }
  Vals terms;
  for (int64_t tap = 0; tap < taps.weights.dim(0).number(); ++tap) {
    const Val weights = element(taps.weights, 0, tap);
    const auto all_are = [&](double number) {
      return weights.is_constant() && std::ranges::count(equal(weights, number).integers(), 0) == 0;
    };
    if (all_are(0)) continue;
    const Val picked = gather(x, axis.axis, element(taps.positions, 0, tap));
    terms.push_back(all_are(1) ? picked : picked * along(weights, axis.axis, x.rank()));
  }
  if (terms.empty()) return full(with_dim(x, axis.axis, axis.to), 0, x.type());
  for (size_t i = 1; i < terms.size(); ++i) terms[0] = terms[0] + terms[i];
  return terms[0];
}

Val resize_smoothly(const Call& call, const Val& input, std::vector<ResizedAxis> axes, bool cubic) {
  Val x = is_float(input.type()) ? input : cast(input, DType::F32);
  std::ranges::reverse(axes);  // The innermost axis is the dearest to pick from, so it goes while the tensor is small.
  for (const ResizedAxis& axis : axes) {
    x = interpolate_axis(x, axis, filter_taps(call, axis, cubic, computing_type(x.type())));
  }
  return is_float(input.type()) ? x : cast(apply(Fn::Round, x), input.type());
}

Val lower_resize(const Call& call) {
  const std::vector<ResizedAxis> axes = resized_axes(call);
  Sizes shape = call[0].shape();
  for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
  if (shape.count() == 0) return full(shape, 0, call[0].type());
  const auto mode = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  Val y =
      mode == "nearest" ? resize_nearest(call, call[0], axes) : resize_smoothly(call, call[0], axes, mode == "cubic");
  if (coordinate_mode(call) != "tf_crop_and_resize") return y;
  for (const ResizedAxis& axis : axes) {
    const Val at = source_coordinates(call, axis);
    const Val outside = (at < 0) | (at > amount(axis.from - 1, DType::F32));
    y = where(along(outside, axis.axis, y.rank()), call.real("extrapolation_value", 0), y);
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
