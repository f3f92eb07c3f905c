// Operators that make tensors from attributes and shapes.
#include "onnx/lowering/operator.h"
#include "onnx/lowering/positions.h"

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
  return broadcast(value, call[0].sizes());
}

Size range_length(const Val& start, const Val& end, const Val& step) {
  if (!is_float(step.type()) && step.is_constant()) {
    const auto whole = [](const Val& x) { return cast(x, DType::I64); };
    const Val span = start.known_size() == Size(0) ? whole(end) : whole(end) - whole(start);
    const int64_t stride = step.integer();
    return size_or_zero(stride == 1 ? span : (span + as_data(stride - (stride > 0 ? 1 : -1))) / whole(step));
  }
  const auto real = [](const Val& x) { return cast(x, DType::F64); };
  return size_or_zero(cast(apply(Fn::Ceil, (real(end) - real(start)) / real(step)), DType::I64));
}

Val lower_range(const Call& call) {
  const DType type = call[0].type();
  const Val start = reshape(call[0], {});
  const Val step = reshape(call[2], {});
  require(!step.is_constant() || step.real() != 0, "a step that is not zero");
  const Size count = range_length(start, reshape(call[1], {}), step);
  require(count.low() <= kMaxElements, "a finite range");
  if (count.is_number()) table_size({count.number()});
  if (start.known_size() && step.known_size()) return cast(emit(op::Count{start.size(), step.size(), count}, {}), type);
  const DType wide = is_float(type) ? computing_type(type) : type;
  return cast(arange(count, wide) * cast(step, wide) + cast(start, wide), type);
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
  const Size depth = call[1].size();
  Val indices = unsqueeze(cast(call[0], DType::I64), call.integer("axis", -1));
  const Val classes = along(arange(depth), indices.axis(call.integer("axis", -1)), indices.rank());
  indices = where(indices < 0, indices + amount(depth), indices);
  const Val values = reshape(call[2], {2});
  return where(equal(indices, classes), element(values, 0, 1), element(values, 0, 0));
}

Val lower_shape(const Call& call) {
  return size_list(part_of(call[0].shape(), call.integer("start", 0), call.integer("end", INT64_MAX)));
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
        {"Size", "", [](const Call& call) { return as_data(call[0].count()); }},
        {"Trilu", "upper", lower_trilu},
    }};

}  // namespace
}  // namespace pn::importer
