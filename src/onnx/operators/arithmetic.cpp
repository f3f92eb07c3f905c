#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

template <Fn kFunction>
Val unary(const Call& call) {
  return apply(kFunction, call[0]);
}

/// Any number of inputs, from the left.
template <Fn kFunction>
Val folded(const Call& call) {
  Val result = call[0];
  for (size_t i = 1; i < call.inputs().size(); ++i) result = apply(kFunction, {result, call[i]});
  return result;
}

template <Fn kFunction>
Val binary(const Call& call) {
  return apply(kFunction, {call[0], call[1]});
}

Val lower_pow(const Call& call) {
  const Val& x = call[0];
  const Val& exponent = call[1];
  if (is_float(x.type()) || !is_float(exponent.type())) {
    return apply(Fn::Pow,
                 {x, is_float(x.type()) == is_float(exponent.type()) ? cast(exponent, x.type())
                                                                     : cast(exponent, computing_type(x.type()))});
  }
  return cast(apply(Fn::Pow, {cast(x, DType::F64), cast(exponent, DType::F64)}), x.type());
}

Val lower_clip(const Call& call) {
  Val x = call[0];
  if (call.has("min")) x = maximum(x, call.real("min", 0));
  if (call[1]) x = maximum(x, reshape(call[1], {}));
  if (call.has("max")) x = minimum(x, call.real("max", 0));
  return call[2] ? minimum(x, reshape(call[2], {})) : x;
}

Val lower_is_inf(const Call& call) {
  Val infinite = apply(Fn::IsInf, call[0]);
  if (!call.flag("detect_negative", true)) infinite = infinite & (call[0] > 0);
  return call.flag("detect_positive", true) ? infinite : infinite & (call[0] < 0);
}

Val lower_bit_shift(const Call& call) {
  return apply(call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Fn::ShiftLeft : Fn::ShiftRight,
               {call[0], call[1]});
}

/// Near zero, log(1 + x) = 2 atanh(x / (2 + x)) loses no digits.
Val lower_log1p(const Call& call) {
  const Val& x = call[0];
  return where(apply(Fn::Abs, x) < 0.5, apply(Fn::Atanh, x / (x + 2)) * 2, apply(Fn::Log, x + 1));
}

/// Near zero, exp(x) - 1 = 2 sinh(x / 2) exp(x / 2) loses no digits.
Val lower_expm1(const Call& call) {
  const Val& x = call[0];
  return where(apply(Fn::Abs, x) < 0.5, apply(Fn::Sinh, x * 0.5) * apply(Fn::Exp, x * 0.5) * 2, apply(Fn::Exp, x) - 1);
}

Val converted(const Call& call, DType type) {
  const Val& x = call[0];
  const bool to_fp8 = type == DType::F8E4M3 || type == DType::F8E5M2;
  if (to_fp8 && !call.flag("saturate", true)) unsupported("A conversion to FP8 without saturation");
  return cast(x, type);
}

const Family kArithmetic{
    "Arithmetic and logic",
    {
        {"Abs", "", unary<Fn::Abs>},
        {"Acos", "", unary<Fn::Acos>},
        {"Acosh", "", unary<Fn::Acosh>},
        {"Add", "", binary<Fn::Add>},
        {"And", "", binary<Fn::And>},
        {"Asin", "", unary<Fn::Asin>},
        {"Asinh", "", unary<Fn::Asinh>},
        {"Atan", "", unary<Fn::Atan>},
        {"Atanh", "", unary<Fn::Atanh>},
        {"BitShift", "direction", lower_bit_shift},
        {"BitwiseAnd", "", binary<Fn::And>},
        {"BitwiseNot", "", unary<Fn::Not>},
        {"BitwiseOr", "", binary<Fn::Or>},
        {"BitwiseXor", "", binary<Fn::Xor>},
        {"Cast", "round_mode saturate to",
         [](const Call& call) { return converted(call, element_type(call.integer("to"))); },
         "To FP8 only with saturation."},
        {"CastLike", "round_mode saturate", [](const Call& call) { return converted(call, call[1].type()); }},
        {"Ceil", "", unary<Fn::Ceil>},
        {"Clip", "max min", lower_clip},
        {"Cos", "", unary<Fn::Cos>},
        {"Cosh", "", unary<Fn::Cosh>},
        {"Div", "", binary<Fn::Div>, "An integer divided by zero gives 0."},
        {"Equal", "", binary<Fn::Equal>},
        {"Erf", "", unary<Fn::Erf>},
        {"Exp", "", unary<Fn::Exp>},
        {"Expm1", "", lower_expm1},
        {"Floor", "", unary<Fn::Floor>},
        {"Greater", "", [](const Call& call) { return call[0] > call[1]; }},
        {"GreaterOrEqual", "", [](const Call& call) { return call[0] >= call[1]; }},
        {"IsInf", "detect_negative detect_positive", lower_is_inf},
        {"IsNaN", "", unary<Fn::IsNan>},
        {"Less", "", binary<Fn::Less>},
        {"LessOrEqual", "", binary<Fn::LessEqual>},
        {"Log", "", unary<Fn::Log>},
        {"Log1p", "", lower_log1p},
        {"Max", "", folded<Fn::Max>},
        {"Mean", "",
         [](const Call& call) { return folded<Fn::Add>(call) / static_cast<double>(call.inputs().size()); }},
        {"Min", "", folded<Fn::Min>},
        {"Mod", "fmod",
         [](const Call& call) {
           return apply(call.flag("fmod") ? Fn::Rem : Fn::Mod, {call[0], call[1]});
         }},
        {"Mul", "", binary<Fn::Mul>},
        {"Neg", "", unary<Fn::Neg>},
        {"Not", "", unary<Fn::Not>},
        {"Or", "", binary<Fn::Or>},
        {"Pow", "", lower_pow},
        {"Reciprocal", "", [](const Call& call) { return 1 / call[0]; }},
        {"Round", "", unary<Fn::Round>},
        {"Sign", "", unary<Fn::Sign>},
        {"Sin", "", unary<Fn::Sin>},
        {"Sinh", "", unary<Fn::Sinh>},
        {"Sqrt", "", unary<Fn::Sqrt>},
        {"Sub", "", binary<Fn::Sub>},
        {"Sum", "", folded<Fn::Add>},
        {"Tan", "", unary<Fn::Tan>},
        {"Where", "", [](const Call& call) { return where(call[0], call[1], call[2]); }},
        {"Xor", "", binary<Fn::Xor>},
    }};

}  // namespace
}  // namespace pn::importer
