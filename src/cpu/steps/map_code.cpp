#include "cpu/steps/map_code.h"

#include <algorithm>
#include <cmath>

#include "cpu/steps/scalars.h"

namespace pn::cpu {
namespace {

using Kind = BlockOperation::Kind;

std::optional<VectorFn> vector_function(Fn function) {
#define PN_SAME(Name) \
  if (function == Fn::Name) return VectorFn::Name;
  // clang-format off
  PN_SAME(Neg) PN_SAME(Abs) PN_SAME(Floor) PN_SAME(Ceil) PN_SAME(Round) PN_SAME(Sqrt) PN_SAME(Exp) PN_SAME(Erf)
  PN_SAME(Tanh) PN_SAME(Relu) PN_SAME(Sigmoid) PN_SAME(Silu) PN_SAME(Gelu) PN_SAME(GeluTanh) PN_SAME(HardSwish)
  PN_SAME(Add) PN_SAME(Sub) PN_SAME(Mul) PN_SAME(Div) PN_SAME(Min) PN_SAME(Max) PN_SAME(Equal) PN_SAME(Less)
  PN_SAME(LessEqual) PN_SAME(Log) PN_SAME(Softplus) PN_SAME(IsNan) PN_SAME(Select) PN_SAME(Sin) PN_SAME(Cos)
  return std::nullopt;
  // clang-format on
#undef PN_SAME
}

bool is_byte(DType type) { return type == DType::U8 || type == DType::I8 || type == DType::Bool; }

class MapCompiler {
 public:
  MapCompiler(const Expr& expr, const std::vector<Operand>& inputs) : expr_(expr), inputs_(inputs) {}

  std::optional<MapCode> compile(const Format& output) {
    for (const Instruction& step : expr_.code) {
      const int32_t operation = Format{step.type}.is_real() || fits_int64(step.type) ? translate(step) : kNone;
      if (operation == kNone) return std::nullopt;
      results_.push_back(operation);
    }
    const int32_t last = static_cast<int32_t>(results_.size()) - 1;
    code_.result = output.is_real() ? reals(last) : is_byte(output.type) ? results_[last] : integers(last);
    drop_unused();
    assign_slots();
    return std::move(code_);
  }

 private:
  int32_t add(const BlockOperation& operation) {
    code_.operations.push_back(operation);
    return static_cast<int32_t>(code_.operations.size()) - 1;
  }
  int32_t fill(float value) { return add({.kind = Kind::FillReals, .real = value}); }
  int32_t vector(VectorFn function, int32_t a, int32_t b = kNone, int32_t c = kNone) {
    return add({.kind = Kind::Vector, .operands = {a, b, c}, .integer = int(function)});
  }
  [[nodiscard]] bool holds_integers(int32_t instruction) const {
    return code_.operations[results_[instruction]].gives_integers();
  }

  int32_t reals(int32_t instruction) {
    const BlockOperation source = code_.operations[results_[instruction]];
    if (source.kind == Kind::FillIntegers) return fill(static_cast<float>(source.integer));
    if (source.kind == Kind::ToIntegers) return saturated(source.operands[0], source.type);
    return source.gives_integers() ? add({Kind::ToReals, {results_[instruction], kNone, kNone}})
                                   : results_[instruction];
  }
  int32_t integers(int32_t instruction, DType type = DType::I64) {
    if (holds_integers(instruction)) return results_[instruction];
    return add({.kind = Kind::ToIntegers, .operands = {results_[instruction], kNone, kNone}, .type = type});
  }

  int32_t translate(const Instruction& step) {
    const auto [a, b, c] = step.operands;
    switch (step.function) {
      case Fn::Input: {
        const auto& [buffer, view, format] = inputs_[step.integer];
        const bool as_reals = format.is_real() || (is_byte(format.type) && !format.quantized);
        if (!as_reals && (format.quantized || !fits_int64(format.type))) return kNone;
        bool uniform = as_reals;
        for (size_t axis = 0; axis < view.shape.size(); ++axis)
          uniform = uniform && (view.shape[axis] == 1 || view.strides[axis] == 0);
        return add({.kind = uniform    ? Kind::FillInput
                            : as_reals ? Kind::LoadReals
                                       : Kind::LoadIntegers,
                    .integer = step.integer});
      }
      case Fn::Constant:
        if (is_float(step.type)) return fill(static_cast<float>(step.real));
        return add({.kind = Kind::FillIntegers, .integer = step.integer});
      case Fn::Cast:
        return cast(a, step.type);
      case Fn::Dequantize:
        if (!is_byte(expr_.code[a].type) && expr_.code[a].type != DType::I32) return kNone;
        return vector_of(VectorFn::Dequantize, step);
      case Fn::Quantize:
        return quantize(step);
      default:
        return arithmetic(step);
    }
  }

  int32_t vector_of(VectorFn function, const Instruction& step) {
    const int32_t a = reals(step.operands[0]);
    const int32_t b = reals(step.operands[1]);
    return vector(function, a, b, reals(step.operands[2]));
  }

  /// What a round trip through an integer type leaves of some floats.
  int32_t saturated(int32_t operation, DType type) {
    const float infinities[] = {-INFINITY, INFINITY};
    int64_t limits[2];
    reals_to_integers(type, infinities, 2, limits);
    const int32_t low = fill(static_cast<float>(limits[0]));
    return vector(VectorFn::Saturate, operation, low, fill(static_cast<float>(limits[1])));
  }

  int32_t cast(int32_t from, DType type) {
    if (type == DType::F32) return reals(from);
    if (is_float(type)) return add({.kind = Kind::RoundTo, .operands = {reals(from), kNone, kNone}, .type = type});
    if (!is_float(expr_.code[from].type)) return add({Kind::Integers, {integers(from), kNone, kNone}, Fn::Cast, type});
    if (type != DType::Bool) return is_byte(type) ? saturated(reals(from), type) : integers(from, type);
    const int32_t zero = fill(0);
    return vector(VectorFn::Equal, vector(VectorFn::Equal, reals(from), zero), zero);
  }

  int32_t quantize(const Instruction& step) {
    if (step.type != DType::U8 && step.type != DType::I8) return kNone;
    return vector_of(step.type == DType::U8 ? VectorFn::QuantizeU8 : VectorFn::QuantizeI8, step);
  }

  int32_t arithmetic(const Instruction& step) {
    const int arity = arity_of(step.function);
    const DType type = expr_.code[step.operands[arity - 1]].type;
    const bool is_logic = type == DType::Bool && (step.function == Fn::And || step.function == Fn::Or);
    BlockOperation operation{.kind = Kind::Integers, .function = step.function, .type = step.type};
    for (int i = 0; i < arity; ++i) {
      operation.operands[i] = is_float(type) || is_logic ? reals(step.operands[i]) : integers(step.operands[i]);
    }
    const auto [a, b, c] = operation.operands;
    if (is_logic) return vector(step.function == Fn::And ? VectorFn::Min : VectorFn::Max, a, b);
    if (!is_float(type)) {
      return apply_to_integers(step.function, step.type, nullptr, nullptr, nullptr, nullptr, 0) ? add(operation)
                                                                                                : kNone;
    }
    if (const std::optional<VectorFn> function = vector_function(step.function)) return vector(*function, a, b, c);
    if (step.function == Fn::Pow && code_.operations[b].kind == Kind::FillReals) {
      const float exponent = code_.operations[b].real;
      if (exponent == 2) return vector(VectorFn::Mul, a, a);
      if (exponent == 3) return vector(VectorFn::Mul, vector(VectorFn::Mul, a, a), a);
    }
    operation.kind = Kind::Reals;
    return apply_to_reals(step.function, nullptr, nullptr, nullptr, 0) ? add(operation) : kNone;
  }

  void drop_unused() {
    std::vector<BlockOperation> all = std::exchange(code_.operations, {});
    std::vector<int32_t> places(all.size(), kNone);
    places[code_.result] = 0;
    for (size_t i = all.size(); i-- > 0;) {
      for (const int32_t operand : all[i].operands) {
        if (places[i] != kNone && operand != kNone) places[operand] = 0;
      }
    }
    for (size_t i = 0; i < all.size(); ++i) {
      if (places[i] == kNone) continue;
      for (int32_t& operand : all[i].operands) operand = operand == kNone ? kNone : places[operand];
      places[i] = add(all[i]);
    }
    code_.result = places[code_.result];
  }

  void assign_slots() {
    std::vector<BlockOperation>& operations = code_.operations;
    std::vector<size_t> last_uses(operations.size());
    for (size_t i = 0; i < operations.size(); ++i) {
      for (const int32_t operand : operations[i].operands) {
        if (operand != kNone) last_uses[operand] = i;
      }
    }
    last_uses[code_.result] = operations.size();
    std::vector<int32_t> free_slots;
    for (size_t i = 0; i < operations.size(); ++i) {
      if (operations[i].is_fill() || free_slots.empty()) free_slots.push_back(code_.slots++);
      operations[i].slot = free_slots.back();
      free_slots.pop_back();
      for (const int32_t operand : operations[i].operands) {
        if (operand == kNone || last_uses[operand] != i || operations[operand].is_fill()) continue;
        free_slots.push_back(operations[operand].slot);
        last_uses[operand] = 0;
      }
    }
  }

  const Expr& expr_;
  const std::vector<Operand>& inputs_;
  std::vector<int32_t> results_;  // By instruction: the operation that gives it.
  MapCode code_;
};

}  // namespace

std::optional<MapCode> compile_map(const Expr& expr, const std::vector<Operand>& inputs, const Format& output) {
  if (!output.is_real() && (output.quantized || !fits_int64(output.type))) return std::nullopt;
  return MapCompiler(expr, inputs).compile(output);
}

}  // namespace pn::cpu
