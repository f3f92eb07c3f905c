#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

Val exponential_unit(const Val& x, double alpha) { return where(x < 0, (apply(Fn::Exp, x) - 1) * alpha, x); }

Val swish(const Val& x, double alpha) { return alpha == 1 ? apply(Fn::Silu, x) : x * apply(Fn::Sigmoid, x * alpha); }

Val lower_gelu(const Call& call) {
  return apply(call.choice("approximate", {"none", "tanh"}) == "tanh" ? Fn::GeluTanh : Fn::Gelu, call[0]);
}

Val lower_celu(const Call& call) {
  const double alpha = call.real("alpha", 1);
  return where(call[0] < 0, (apply(Fn::Exp, call[0] / alpha) - 1) * alpha, call[0]);
}

Val lower_shrink(const Call& call) {
  const Val x = cast(call[0], is_float(call[0].type()) ? call[0].type() : DType::F64);
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5F);
  return cast(where(x < -threshold, x + bias, where(x > threshold, x - bias, 0)), call[0].type());
}

Val lower_prelu(const Call& call) {
  const Val& x = call[0];
  const bool per_channel = call.opset() < 7 && call[1].rank() == 1 && x.rank() > 1;
  return where(x < 0, x * (per_channel ? along(call[1], 1, x.rank()) : call[1]), x);
}

Vals lower_dropout(const Call& call) {
  Val y = call[0];
  if (call[2]) {
    Val is_idle = apply(Fn::Not, reshape(call[2], {}));
    if (call[1]) is_idle = is_idle | equal(reshape(call[1], {}), 0);
    if (is_idle.is_constant() && is_idle.integer() == 0) unsupported("Dropout in training mode");
    y = guarded(y, is_idle);
  }
  if (!call.wants(1)) return {y};
  return {y, full(y.shape(), 1, call.opset() < 10 ? y.type() : DType::Bool)};
}

/// Before opset 13 the axis and all after it count as one.
Val over_axis(const Call& call, Val (*compute)(const Val&, int64_t)) {
  const Val& x = call[0];
  const int64_t axis = x.axis(call.integer("axis", call.opset() < 13 && x.rank() > 1 ? 1 : -1));
  if (x.count() == 0) return x;
  if (call.opset() >= 13) return compute(x, axis);
  return reshape(compute(reshape(x, joined(part_of(x.shape(), 0, axis), {-1})), axis), x.shape());
}

template <bool kLog>
Val lower_softmax(const Call& call) {
  return over_axis(call, [](const Val& x, int64_t axis) { return emit(op::Softmax{axis, kLog}, {x}); });
}

Val lower_hardmax(const Call& call) {
  return over_axis(call, [](const Val& x, int64_t axis) {
    return cast(equal(emit(op::ArgExtreme{axis}, {x}), along(arange(x.dim(axis)), axis, x.rank())), x.type());
  });
}

const Family kActivations{
    "Activations",
    {
        {"Celu", "alpha", lower_celu},
        {"Dropout", "ratio seed", lower_dropout, "Inference only."},
        {"Elu", "alpha", [](const Call& call) { return exponential_unit(call[0], call.real("alpha", 1)); }},
        {"Gelu", "approximate", lower_gelu},
        {"GeGLU", "approximate", [](const Call& call) { return lower_gelu(call) * call[1]; }},
        {"HardSigmoid", "alpha beta",
         [](const Call& call) { return clamp(call[0] * call.real("alpha", 0.2F) + call.real("beta", 0.5F), 0, 1); }},
        {"HardSwish", "", [](const Call& call) { return apply(Fn::HardSwish, call[0]); }},
        {"Hardmax", "axis", lower_hardmax},
        {"LeakyRelu", "alpha",
         [](const Call& call) { return where(call[0] < 0, call[0] * call.real("alpha", 0.01F), call[0]); }},
        {"LogSoftmax", "axis", lower_softmax<true>},
        {"Mish", "", [](const Call& call) { return call[0] * apply(Fn::Tanh, apply(Fn::Softplus, call[0])); }},
        {"PRelu", "", lower_prelu},
        {"Relu", "", [](const Call& call) { return apply(Fn::Relu, call[0]); }},
        {"Selu", "alpha gamma",
         [](const Call& call) {
           return exponential_unit(call[0], call.real("alpha", 1.6732632F)) * call.real("gamma", 1.050701F);
         }},
        {"Shrink", "bias lambd", lower_shrink},
        {"Sigmoid", "", [](const Call& call) { return apply(Fn::Sigmoid, call[0]); }},
        {"Softmax", "axis", lower_softmax<false>},
        {"Softplus", "", [](const Call& call) { return apply(Fn::Softplus, call[0]); }},
        {"Softsign", "", [](const Call& call) { return call[0] / (apply(Fn::Abs, call[0]) + 1); }},
        {"SwiGLU", "alpha", [](const Call& call) { return swish(call[0], call.real("alpha", 1)) * call[1]; }},
        {"Swish", "alpha", [](const Call& call) { return swish(call[0], call.real("alpha", 1)); }},
        {"Tanh", "", [](const Call& call) { return apply(Fn::Tanh, call[0]); }},
        {"ThresholdedRelu", "alpha",
         [](const Call& call) { return where(call[0] > call.real("alpha", 1), call[0], 0); }},
        {"com.microsoft::BiasGelu", "", [](const Call& call) { return apply(Fn::Gelu, call[0] + call[1]); }},
        {"com.microsoft::FastGelu", "",
         [](const Call& call) { return apply(Fn::GeluTanh, call[1] ? call[0] + call[1] : call[0]); }},
        {"com.microsoft::Gelu", "", lower_gelu},
        {"com.microsoft::QuickGelu", "alpha",
         [](const Call& call) { return swish(call[0], call.real("alpha", 1.702F)); }},
    }};

}  // namespace
}  // namespace pn::importer
