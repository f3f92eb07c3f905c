#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

using op::Combine;

/// The scale and the shift may be left out.
Val scale_and_shift(Val x, const Val& scale, const Val& shift) {
  const DType type = x.type();
  if (scale) x = x * scale;
  return cast(shift ? x + shift : x, type);
}

Val per_channel(const Val& values, const Val& x) {
  if (x.rank() < 2) return values;
  return values.rank() > 1 ? values : along(values, 1, x.rank());
}

Val variance_over(const Val& x, const Shape& axes) {
  const Val deviation = x - reduce(Combine::Mean, x, axes);
  return reduce(Combine::Mean, deviation * deviation, axes);
}

Val lower_batch_normalization(const Call& call) {
  const Val& x = call[0];
  if (call.flag("training_mode")) unsupported("BatchNormalization in training mode");
  const auto parameter = [&](size_t i) { return per_channel(cast(call[i], computing_type(x.type())), x); };
  const Val factor = parameter(1) / apply(Fn::Sqrt, parameter(4) + call.real("epsilon", 1e-5F));
  return scale_and_shift(x, factor, parameter(2) - parameter(3) * factor);
}

Val lower_instance_normalization(const Call& call) {
  const Val normal = emit(op::Normalize{2, call.real("epsilon", 1e-5F)}, {call[0]});
  return scale_and_shift(normal, per_channel(call[1], normal), per_channel(call[2], normal));
}

Val lower_group_normalization(const Call& call) {
  const Val& x = call[0];
  const int64_t groups = call.size("num_groups", 0);
  require_equal(x.dim(1) % groups, 0, "a group count that divides its channels");
  const Val grouped = reshape(x, joined({x.dim(0), groups, x.dim(1) / groups}, part_of(x.shape(), 2)));
  const Val normal = reshape(emit(op::Normalize{2, call.real("epsilon", 1e-5F)}, {grouped}), x.shape());
  // Before opset 21 the scale and the shift have one value for each group.
  const auto parameter = [&](const Val& values) {
    return per_channel(values.count() == groups ? repeat(values, 0, fixed(x.dim(1), "its channels") / groups) : values,
                       x);
  };
  return scale_and_shift(normal, parameter(call[1]), parameter(call[2]));
}

Vals lower_layer_normalization(const Call& call) {
  const Val& x = call[0];
  const op::Normalize normalize{x.axis(call.integer("axis", -1)), call.real("epsilon", 1e-5F)};
  const Val y = scale_and_shift(emit(normalize, {x}), call[1], call[2]);
  if (!call.wants(1) && !call.wants(2)) return {y};
  const Val wide = cast(x, call.element("stash_type", DType::F32));
  const Shape axes = part_of(count_up(x.rank()), normalize.first_axis);
  return {y, reduce(Combine::Mean, wide, axes), 1 / apply(Fn::Sqrt, variance_over(wide, axes) + normalize.epsilon)};
}

Val lower_rms_normalization(const Call& call) {
  const op::Normalize normalize{call[0].axis(call.integer("axis", -1)), call.real("epsilon", 1e-5F), false};
  return cast(emit(normalize, {call[0]}) * call[1], call[1].type());
}

/// (input, skip, scale, shift, bias), or without the shift for the uncentred form.
template <bool kCentred>
Vals lower_skip_normalization(const Call& call) {
  const Val& bias = call[kCentred ? 4 : 3];
  const Val total = bias ? call[0] + call[1] + bias : call[0] + call[1];
  const Val normal = emit(op::Normalize{total.axis(-1), call.real("epsilon", 1e-12F), kCentred}, {total});
  return {scale_and_shift(normal, call[2], kCentred ? call[3] : Val()), Val(), Val(), total};
}

Val lower_mean_variance_normalization(const Call& call) {
  const Val x = cast(call[0], computing_type(call[0].type()));
  const Shape axes = call.integers("axes", {0, 2, 3});
  const Val deviation = apply(Fn::Sqrt, variance_over(x, axes)) + call.real("epsilon", 1e-9F);
  return cast((x - reduce(Combine::Mean, x, axes)) / deviation, call[0].type());
}

Val lower_lp_normalization(const Call& call) {
  const Val x = cast(call[0], computing_type(call[0].type()));
  const int64_t axis = call.integer("axis", -1);
  const int64_t p = call.integer("p", 2);
  require(p == 1 || p == 2, "p to be 1 or 2");
  const Val norm = p == 1 ? sum(apply(Fn::Abs, x), axis) : apply(Fn::Sqrt, sum(x * x, axis));
  return cast(x / where(equal(norm, 0), 1, norm), call[0].type());
}

/// The sum over neighbouring channels is a pool with the channels as a spatial axis.
Val lower_lrn(const Call& call) {
  const Val x = cast(call[0], computing_type(call[0].type()));
  const int64_t size = call.size("size", 0);
  const op::Pool neighbours{Combine::Sum, {size, 1}, {{1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}}};
  const Val sums = reshape(emit(neighbours, {reshape(x * x, {x.dim(0), 1, x.dim(1), -1})}), x.shape());
  const Val base = sums * (call.real("alpha", 1e-4F) / static_cast<double>(size)) + call.real("bias", 1);
  return cast(x * apply(Fn::Pow, {base, -call.real("beta", 0.75F)}), call[0].type());
}

const Family kNormalization{
    "Normalisation",
    {
        {"BatchNormalization", "epsilon momentum spatial training_mode", lower_batch_normalization, "Inference only."},
        {"GroupNormalization", "epsilon num_groups stash_type", lower_group_normalization},
        {"InstanceNormalization", "epsilon", lower_instance_normalization},
        {"LRN", "alpha beta bias size", lower_lrn},
        {"LayerNormalization", "axis epsilon stash_type", lower_layer_normalization},
        {"LpNormalization", "axis p", lower_lp_normalization},
        {"MeanVarianceNormalization", "axes epsilon", lower_mean_variance_normalization},
        {"RMSNormalization", "axis epsilon stash_type", lower_rms_normalization},
        {"SimplifiedLayerNormalization", "axis epsilon stash_type", lower_rms_normalization, "ONNX Runtime's RMSNorm."},
        {"com.microsoft::SkipLayerNormalization", "epsilon", lower_skip_normalization<true>},
        {"com.microsoft::SkipSimplifiedLayerNormalization", "epsilon", lower_skip_normalization<false>},
    }};

}  // namespace
}  // namespace pn::importer
