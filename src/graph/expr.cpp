#include "graph/expr.h"

namespace pn {
namespace {

std::string instruction_text(const Expr& expr, int32_t position, int& budget) {
  const Instruction& step = expr.code[position];
  if (step.function == Fn::Input) return fmt::format("${}", step.integer);
  if (step.function == Fn::Constant) {
    return is_float(step.type) ? fmt::format("{:g}", step.real) : std::to_string(step.integer);
  }
  if (--budget < 0) return "...";  // Shared operands would make the text grow exponentially.
  std::string text(step.function == Fn::Cast ? name_of(step.type) : name_of(step.function));
  for (int i = 0; i < arity_of(step.function); ++i) {
    text += i == 0 ? "(" : ", ";
    text += instruction_text(expr, step.operands[i], budget);
  }
  return text + ")";
}

int32_t append_instruction(Expr& expr, const Instruction& instruction) {
  expr.code.push_back(instruction);
  return static_cast<int32_t>(expr.code.size()) - 1;
}

}  // namespace

std::string_view name_of(Fn function) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"input",       "constant", "cast",    "neg",        "abs",      "sign",     "floor",     "ceil",
       "round",       "sqrt",     "exp",     "log",        "erf",      "sin",      "cos",       "tan",
       "asin",        "acos",     "atan",    "sinh",       "cosh",     "tanh",     "asinh",     "acosh",
       "atanh",       "relu",     "sigmoid", "silu",       "softplus", "gelu",     "gelu_tanh", "hard_swish",
       "invert",      "is_nan",   "is_inf",  "add",        "sub",      "mul",      "div",       "mod",
       "rem",         "pow",      "min",     "max",        "bit_and",  "bit_or",   "bit_xor",   "shift_left",
       "shift_right", "equal",    "less",    "less_equal", "select",   "quantize", "dequantize"});
  static_assert(kNames.size() == static_cast<size_t>(Fn::Dequantize) + 1);
  Reader::require(static_cast<size_t>(function) < kNames.size());
  return kNames[static_cast<size_t>(function)];
}

int arity_of(Fn function) {
  if (function <= Fn::Constant) return 0;
  if (function <= Fn::IsInf) return 1;
  return function <= Fn::LessEqual ? 2 : 3;
}

int32_t Expr::input(int64_t number, DType type) {
  return append_instruction(*this, {.function = Fn::Input, .type = type, .integer = number});
}

int32_t Expr::constant(double value, DType type) {
  if (is_float(type)) return append_instruction(*this, {.function = Fn::Constant, .type = type, .real = value});
  return append_instruction(*this, {.function = Fn::Constant, .type = type, .integer = static_cast<int64_t>(value)});
}

int32_t Expr::cast(int32_t operand, DType type) {
  return append_instruction(*this, {.function = Fn::Cast, .type = type, .operands = {operand, -1, -1}});
}

int32_t Expr::apply(Fn function, int32_t a, int32_t b, int32_t c) {
  PN_CHECK(function > Fn::Cast && arity_of(function) == (a >= 0) + (b >= 0) + (c >= 0));
  DType type = code[a].type;
  if (function == Fn::Select || function == Fn::Dequantize) type = code[b].type;
  if (function == Fn::Quantize) type = code[c].type;
  if (function == Fn::IsNan || function == Fn::IsInf || (function >= Fn::Equal && function <= Fn::LessEqual)) {
    type = DType::Bool;
  }
  return append_instruction(*this, {.function = function, .type = type, .operands = {a, b, c}});
}

std::string Expr::text() const {
  int budget = 32;
  return instruction_text(*this, static_cast<int32_t>(code.size()) - 1, budget);
}

std::optional<GridRounding> grid_rounding_at(const std::vector<Instruction>& code, int64_t position) {
  const Instruction& back = code[position];
  if (back.function != Fn::Dequantize || back.type != DType::F32) return std::nullopt;
  const Instruction& there = code[back.operands[0]];
  const Instruction& scale = code[back.operands[1]];
  const Instruction& zero = code[back.operands[2]];
  if (there.function != Fn::Quantize || (there.type != DType::U8 && there.type != DType::I8) ||
      code[there.operands[0]].type != DType::F32 || code[there.operands[1]] != scale ||
      code[there.operands[2]] != zero || scale.function != Fn::Constant || zero.function != Fn::Constant ||
      !(scale.real > 1e-18 && scale.real < 1e18)) {
    return std::nullopt;
  }
  return GridRounding{there.operands[0], there.type, static_cast<float>(scale.real),
                      static_cast<int32_t>(zero.integer)};
}

}  // namespace pn
