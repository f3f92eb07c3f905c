#include "precision/own_grids.h"

#include <cmath>

namespace pn::precision {
namespace {

/// The grid of a Quantize or Dequantize with constant parameters.
std::optional<Grid> written_grid(const Expr& expr, const Instruction& step) {
  const Instruction& scale = expr.code[step.operands[1]];
  const Instruction& zero = expr.code[step.operands[2]];
  if (scale.function != Fn::Constant || zero.function != Fn::Constant || !(scale.real > 0) || std::isinf(scale.real)) {
    return std::nullopt;
  }
  const DType type = step.function == Fn::Quantize ? step.type : expr.code[step.operands[0]].type;
  if (type != DType::I8 && type != DType::U8 && (type != DType::F8E4M3 || zero.real != 0)) return std::nullopt;
  return Grid{type, static_cast<float>(scale.real), static_cast<int32_t>(zero.integer)};
}

/// The same grid as back ends take it: U8 wherever they take zero points, else symmetric.
std::optional<Grid> supported(const Grid& grid, bool zero_points) {
  if (is_float(grid.type)) return grid;
  const int32_t unsigned_zero = grid.zero_point + (grid.type == DType::I8 ? 128 : 0);
  if (zero_points) return Grid{DType::U8, grid.scale, unsigned_zero};
  return unsigned_zero == 128 ? std::optional(Grid{DType::I8, grid.scale}) : std::nullopt;
}

/// Keeps the instructions that `result` needs.
Expr up_to(const Expr& expr, int32_t result) {
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  for (int32_t position = result; position >= 0; --position) {
    const Instruction& step = expr.code[position];
    for (int i = 0; needed[position] && i < arity_of(step.function); ++i) needed[step.operands[i]] = true;
  }
  Expr kept;
  std::vector<int32_t> positions(result + 1);
  for (int32_t position = 0; position <= result; ++position) {
    if (!needed[position]) continue;
    Instruction step = expr.code[position];
    for (int i = 0; i < arity_of(step.function); ++i) step.operands[i] = positions[step.operands[i]];
    positions[position] = std::ssize(kept.code);
    kept.code.push_back(step);
  }
  return kept;
}

}  // namespace

std::vector<std::optional<Grid>> own_grids(const Graph& graph, bool zero_points) {
  std::vector<std::optional<Grid>> grids(graph.values.size());
  for (const Node& node : graph.nodes) {
    const auto* map = node.as<op::Map>();
    const auto* pool = node.as<op::Pool>();
    if (is_view(node.op) || node.as<op::Upsample>() || (pool && pool->combine == op::Combine::Max)) {
      grids[node.outputs[0]] = grids[node.inputs[0]];
    } else if (map && map->expr.code.back().function == Fn::Dequantize && map->expr.type() == DType::F32) {
      if (const auto grid = written_grid(map->expr, map->expr.code.back())) {
        grids[node.outputs[0]] = supported(*grid, zero_points);
      }
    }
  }
  return grids;
}

bool drop_own_rounding(Node& map, const Grid& grid, bool surely_stored) {
  Expr& expr = std::get<op::Map>(map.op).expr;
  const Instruction& last = expr.code.back();
  const Instruction& rounding = expr.code[last.operands[0]];
  if (rounding.function != Fn::Quantize || written_grid(expr, rounding) != written_grid(expr, last)) return false;
  expr = up_to(expr, rounding.operands[0]);
  const bool is_copy = expr.code.size() == 1 && map.inputs.size() == 1;
  if (!surely_stored) {
    const int32_t result = std::ssize(expr.code) - 1;
    const int32_t raised = expr.apply(Fn::Max, result, expr.constant(grid.range().low, DType::F32));
    expr.apply(Fn::Min, raised, expr.constant(grid.range().high, DType::F32));
  }
  return is_copy;
}

}  // namespace pn::precision
