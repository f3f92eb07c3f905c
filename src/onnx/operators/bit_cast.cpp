// No primitive reinterprets bits, so a float's fields are taken apart and put together by arithmetic in FP64.
#include <algorithm>
#include <cmath>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

struct FloatFields {
  int64_t fraction_bits, exponent_bits;

  explicit FloatFields(DType type)
      : fraction_bits(type == DType::F64   ? 52
                      : type == DType::F32 ? 23
                      : type == DType::F16 ? 10
                                           : 7),
        exponent_bits(8 * size_of(type) - 1 - fraction_bits) {
    if (size_of(type) == 1) unsupported("BitCast of FP8 at run time");
  }
  [[nodiscard]] double implicit_one() const { return std::ldexp(1.0, static_cast<int>(fraction_bits)); }
  /// The exponent field of infinity and NaN.
  [[nodiscard]] double special() const { return static_cast<double>((1 << exponent_bits) - 1); }
  [[nodiscard]] double bias() const { return (special() - 1) / 2; }
  /// What the implicit one is worth at an exponent field.
  [[nodiscard]] Val power(const Val& exponent) const {
    std::vector<double> powers(size_t{1} << exponent_bits);
    for (size_t field = 0; field < powers.size(); ++field) {
      powers[field] =
          std::ldexp(1.0, static_cast<int>(std::clamp<double>(static_cast<double>(field), 1, special() - 1) - bias()));
    }
    return gather(table({std::ssize(powers)}, powers, DType::F64), 0, exponent);
  }
};

Val float_from_bits(const Val& bits, DType type) {
  const FloatFields fields(type);
  const Val exponent = apply(Fn::ShiftRight, {bits, amount(fields.fraction_bits)}) & fields.special();
  const Val fraction = cast(bits & (fields.implicit_one() - 1), DType::F64) / fields.implicit_one();
  const Val finite = where(exponent > 0, fraction + 1, fraction) * fields.power(exponent);
  const Val special = where(fraction > 0, scalar(NAN, DType::F64), HUGE_VAL);
  const Val magnitude = where(equal(exponent, fields.special()), special, finite);
  const Val sign = apply(Fn::ShiftRight, {bits, amount(fields.fraction_bits + fields.exponent_bits)}) & 1;
  return cast(where(equal(sign, 0), magnitude, apply(Fn::Neg, magnitude)), type);
}

Val bits_of_float(const Val& x) {
  const FloatFields fields(x.type());
  const Val wide = cast(x, DType::F64);
  const Val magnitude = apply(Fn::Abs, wide);
  const Val estimate = apply(Fn::Round, apply(Fn::Log, magnitude) / std::log(2.0)) + fields.bias();
  const Val near = clamp(cast(clamp(estimate, 1, fields.special()), DType::I64), 1, fields.special() - 1);
  const Val exponent = where(magnitude < fields.power(near), maximum(near - 1, 1), near);
  // The implicit one carries into the exponent field.
  const Val finite = (exponent - 1) * fields.implicit_one() +
                     cast(magnitude / fields.power(exponent) * fields.implicit_one(), DType::I64);
  const double infinity = fields.special() * fields.implicit_one();
  const Val unsigned_bits = where(apply(Fn::IsNan, wide), infinity + fields.implicit_one() / 2,
                                  where(apply(Fn::IsInf, wide), infinity, finite));
  const Val sign = cast((wide < 0) | (1 / wide < 0), DType::I64);
  return unsigned_bits | apply(Fn::ShiftLeft, {sign, amount(fields.fraction_bits + fields.exponent_bits)});
}

Val lower_bit_cast(const Call& call) {
  const Val& x = call[0];
  const DType type = element_type(call.integer("to"));
  require(size_of(type) == size_of(x.type()), "two types of one size");
  if (type == x.type() || (!is_float(type) && !is_float(x.type()))) return cast(x, type);
  if (x.is_constant()) return Tensor(type, x.tensor().shape(), x.tensor().storage());
  const Val bits = is_float(x.type()) ? bits_of_float(x) : cast(x, DType::I64);
  return is_float(type) ? float_from_bits(bits, type) : cast(bits, type);
}

const Family kBitCast{"Arithmetic and logic", {{"BitCast", "to", lower_bit_cast, "A NaN loses its sign and payload."}}};

}  // namespace
}  // namespace pn::importer
