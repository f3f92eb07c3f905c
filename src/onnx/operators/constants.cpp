// Operators that make tensors from attributes and shapes. Shapes are static, so nearly all of these fold.
#include <cmath>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

Val lower_constant(const Call& call) {
  for (const char* name : {"value", "sparse_value"}) {
    if (call.has(name) && !call.find(name)->tensors.empty()) return call.find(name)->tensors[0];
  }
  if (call.has("value_int")) return Tensor::from_integers({}, {call.integer("value_int")});
  if (call.has("value_ints")) return integer_list(call.integers("value_ints"));
  if (call.has("value_float")) return scalar(call.real("value_float", 0), DType::F32);
  require(call.has("value_floats"), "a value");
  const std::vector<float>& values = call.find("value_floats")->reals;
  return Tensor::from_floats({std::ssize(values)}, values);
}

Val lower_constant_of_shape(const Call& call) {
  const Val value = call.has("value") ? reshape(lower_constant(call), {}) : scalar(0, DType::F32);
  return broadcast(value, call[0].integers());
}

Val lower_range(const Call& call) {
  const DType type = call[0].type();
  require(call[2].real() != 0, "a step that is not zero");
  const double steps = std::ceil((call[1].real() - call[0].real()) / call[2].real());
  require(steps <= static_cast<double>(kMaxElements), "a finite range");
  const auto count = static_cast<int64_t>(std::max(steps, 0.0));
  const DType wide = is_float(type) ? computing_type(type) : type;
  return cast(arange(count, wide) * cast(reshape(call[2], {}), wide) + cast(reshape(call[0], {}), wide), type);
}

/// The column minus the row, for the last two axes.
Val diagonal_numbers(const Val& x) { return arange(x.dim(-1)) - unsqueeze(arange(x.dim(-2)), 1); }

Val lower_eye_like(const Call& call) {
  const Val diagonal = Tensor::from_integers({}, {call.integer("k", 0)});
  return cast(equal(diagonal_numbers(call[0].of_rank(2)), diagonal), call.element("dtype", call[0].type()));
}

Val lower_trilu(const Call& call) {
  const Val diagonal = call[1] ? reshape(call[1], {}) : scalar(0, DType::I64);
  const Val numbers = diagonal_numbers(call[0]);
  return where(call.flag("upper", true) ? numbers >= diagonal : numbers <= diagonal, call[0], 0);
}

Val lower_one_hot(const Call& call) {
  const int64_t depth = call[1].integer();
  Val indices = unsqueeze(cast(call[0], DType::I64), call.integer("axis", -1));
  const Val classes = along(arange(depth), indices.axis(call.integer("axis", -1)), indices.rank());
  indices = where(indices < 0, indices + static_cast<double>(depth), indices);
  const Val values = reshape(call[2], {2});
  return where(equal(indices, classes), element(values, 0, 1), element(values, 0, 0));
}

Val lower_shape(const Call& call) {
  return integer_list(part_of(call[0].shape(), call.integer("start", 0), call.integer("end", INT64_MAX)));
}

const Family kConstants{
    "Constants and shapes",
    {
        {"Constant", "sparse_value value value_float value_floats value_int value_ints", lower_constant},
        {"ConstantOfShape", "value", lower_constant_of_shape},
        {"EyeLike", "dtype k", lower_eye_like},
        {"OneHot", "axis", lower_one_hot},
        {"Range", "stash_type", lower_range},
        {"Shape", "end start", lower_shape},
        {"Size", "", [](const Call& call) { return Val(Tensor::from_integers({}, {call[0].count()})); }},
        {"Trilu", "upper", lower_trilu},
    }};

}  // namespace
}  // namespace pn::importer
