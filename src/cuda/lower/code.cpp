#include "cuda/lower/code.h"

#include <bit>
#include <cmath>

namespace pn::cuda {
namespace {

std::string rounded_to(DType type, const std::string& value) {
  if (storage_name(type) == register_name(type)) return value;
  return fmt::format("widen(narrow<{}>({}))", storage_name(type), value);
}

std::string call_text(const Instruction& step, const Scalars& operands, bool rough) {
  const std::string_view type = register_name(step.type);
  const Fn function = step.function;
  if (function == Fn::Constant) {
    if (is_float(step.type)) return literal(step.real, step.type);
    return fmt::format("static_cast<{}>({}ULL)", type, static_cast<uint64_t>(step.integer));
  }
  if (function == Fn::Cast) return rounded_to(step.type, fmt::format("fn::cast<{}>({})", type, operands[0]));
  const bool has_rough =
      function == Fn::Silu || function == Fn::Tanh || function == Fn::Gelu || function == Fn::GeluTanh;
  const std::string call = fmt::format("fn::{}{}({})", rough && has_rough && type == "f32" ? "rough_" : "",
                                       name_of(function), joined(operands));
  return function == Fn::Quantize ? rounded_to(step.type, call) : call;
}

std::string rounding_text(const GridRounding& grid, const std::string& operand,
                          const std::function<std::string(double)>& calibrated) {
  const auto lowest = static_cast<float>((grid.type == DType::I8 ? -128 : 0) - grid.zero_point);
  Scalars arguments{operand};
  for (const float number : {grid.scale, 1 / grid.scale, lowest * grid.scale, (lowest + 255) * grid.scale})
    arguments.push_back(calibrated(number));
  return fmt::format("fn::on_grid<{}>({})", storage_name(grid.type), joined(arguments));
}

/// Leaves out the inside of each rounding to a grid, so that the grid's constants stay out of the source.
std::vector<bool> needed_steps(const Expr& expr) {
  std::vector<bool> needed(expr.code.size());
  needed.back() = true;
  for (size_t position = needed.size(); position-- > 0;) {
    if (!needed[position]) continue;
    const std::optional<GridRounding> grid = grid_rounding_at(expr.code, position);
    for (const int32_t operand : grid ? std::array{grid->operand, -1, -1} : expr.code[position].operands) {
      if (operand >= 0) needed[operand] = true;
    }
  }
  return needed;
}

}  // namespace

void Code::line(std::string_view text) { text_.append(2 * scopes_.size(), ' ').append(text).append("\n"); }

void Code::open(std::string_view text) {
  line(std::string(text) + " {");
  scopes_.emplace_back();
}

void Code::close(std::string_view suffix) {
  scopes_.pop_back();
  line("}" + std::string(suffix));
}

std::string Code::let(std::string_view type, const std::string& expression) {
  std::string key = fmt::format("{} {}", type, expression);
  for (const auto& scope : scopes_) {
    if (const auto known = scope.find(key); known != scope.end()) return known->second;
  }
  std::string name = "v" + std::to_string(names_++);
  line(fmt::format("const {} {} = {};", type, name, expression));
  scopes_.back().emplace(std::move(key), name);
  return name;
}

std::string Code::declare(std::string_view type, std::string_view initial) {
  std::string name = "v" + std::to_string(names_++);
  line(fmt::format("{} {} = {};", type, name, initial));
  return name;
}

std::string_view storage_name(DType type) {
  static constexpr std::array<std::string_view, 15> kNames{"f32", "f16", "bf16", "f64", "i8",   "i16",  "i32", "i64",
                                                           "u8",  "u16", "u32",  "u64", "bool", "e4m3", "e5m2"};
  return kNames[static_cast<size_t>(type)];
}

std::string_view register_name(DType type) { return is_float(type) && type != DType::F64 ? "f32" : storage_name(type); }

std::string literal(double value, DType type) {
  if (!is_float(type)) return fmt::format("fn::cast<{}>({})", register_name(type), literal(value, DType::F64));
  const auto single = static_cast<float>(value);
  if (type == DType::F64 && std::isfinite(value)) return fmt::format("{:.17e}", value);
  if (std::isfinite(single)) return fmt::format("{:.9e}F", single);
  return fmt::format("static_cast<{}>(__uint_as_float({:#x}U))", register_name(type), std::bit_cast<uint32_t>(single));
}

std::string joined(const Scalars& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(text.empty() ? "" : separator).append(part);
  return text;
}

Scalars elements_of(std::string_view vector, int64_t count) {
  Scalars elements(count);
  for (int64_t i = 0; i < count; ++i) elements[i] = fmt::format("{}.at[{}]", vector, i);
  return elements;
}

std::string vector_of(DType type, const Scalars& values) {
  return fmt::format("Vec<{}, {}>{{{{{}}}}}", register_name(type), values.size(), joined(values));
}

std::string write_expr(Code& code, const Expr& expr, const Scalars& inputs, bool rough,
                       const std::function<std::string(double)>& calibrated) {
  // An approximation must not reach a comparison or a rounding, where a small error becomes a large one.
  size_t first_rough = 0;
  for (size_t position = 0; position < expr.code.size(); ++position) {
    const Fn function = expr.code[position].function;
    if (function == Fn::Floor || function == Fn::Ceil || function == Fn::Round || !is_float(expr.code[position].type))
      first_rough = position + 1;
  }
  const std::vector<bool> needed = needed_steps(expr);
  Scalars results(expr.code.size());
  for (size_t position = 0; position < results.size(); ++position) {
    const Instruction& step = expr.code[position];
    if (!needed[position]) continue;
    if (step.function == Fn::Input) {
      results[position] = inputs[step.integer];
    } else if (const std::optional<GridRounding> grid = grid_rounding_at(expr.code, position)) {
      results[position] = code.let("f32", rounding_text(*grid, results[grid->operand], calibrated));
    } else {
      Scalars operands;
      for (const int32_t operand : step.operands) {
        if (operand >= 0) operands.push_back(results[operand]);
      }
      results[position] =
          code.let(register_name(step.type), call_text(step, operands, rough && position >= first_rough));
    }
  }
  return results.back();
}

}  // namespace pn::cuda
