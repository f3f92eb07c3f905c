// With fixed sizes, positions, masks of ones and the like fold to constants. With open sizes they cannot, so the
// Emitter remembers which tensors count, repeat or are joined, and works on what they are made from.
#include <algorithm>

#include "onnx/lowering/arrays.h"
#include "onnx/lowering/emitter.h"

namespace pn::importer {
namespace {

using Lattice = std::optional<View>;

bool is_index_type(DType type) { return type == DType::I64 || type == DType::I32; }

/// The step between a constant's elements, if that is always the same.
std::optional<int64_t> common_step(const Tensor& constant) {
  if (!is_index_type(constant.type()) || constant.count() < 2) return std::nullopt;
  const Shape numbers = constant.integers();
  if (std::ranges::any_of(numbers, [](int64_t number) { return number < 0 || number > kMaxElements; })) return {};
  const int64_t step = numbers[1] - numbers[0];
  const auto differs = [&](int64_t a, int64_t b) { return b - a != step; };
  return std::ranges::adjacent_find(numbers, differs) == numbers.end() ? std::optional(step) : std::nullopt;
}

Lattice uniform_lattice(const Size& number, const Sizes& shape) {
  if (number.low() < -kMaxElements || number.low() > kMaxElements) return std::nullopt;
  return View{shape, Sizes(shape.size()), number};
}

bool is_uniform(const View& lattice) { return lattice.strides == Sizes(lattice.strides.size()); }

/// Of `x` when it is broadcast to `shape`.
Lattice lattice_in(const Val& x, const Sizes& shape) {
  if (const Lattice& own = x.lattice()) return apply_view(op::Broadcast{shape}, *own);
  const std::optional<Size> number = is_index_type(x.type()) && x.count() == 1 ? x.known_size() : std::nullopt;
  return number ? uniform_lattice(*number, shape) : std::nullopt;
}

Lattice combined_lattice(Fn function, View a, const View& b) {
  if (function == Fn::Mul && !is_uniform(b)) return is_uniform(a) ? combined_lattice(function, b, a) : std::nullopt;
  const auto combine = [&](Size& own, const Size& other) {
    own = function == Fn::Add ? own + other : function == Fn::Sub ? own - other : own * b.offset;
  };
  for (size_t axis = 0; axis < a.strides.size(); ++axis) combine(a.strides[axis], b.strides[axis]);
  combine(a.offset, b.offset);
  return a;
}

/// One for each instruction.
std::vector<Lattice> lattices_of(const Expr& expr, const Vals& operands, const Sizes& shape) {
  std::vector<Lattice> steps(expr.code.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const Instruction& step = expr.code[i];
    if (!is_index_type(step.type)) continue;
    if (step.function == Fn::Input) steps[i] = lattice_in(operands[step.integer], shape);
    if (step.function == Fn::Constant) steps[i] = uniform_lattice(step.integer, shape);
    if (step.function == Fn::Cast) steps[i] = steps[step.operands[0]];
    if (step.function != Fn::Add && step.function != Fn::Sub && step.function != Fn::Mul) continue;
    const Lattice& a = steps[step.operands[0]];
    const Lattice& b = steps[step.operands[1]];
    if (a && b) steps[i] = combined_lattice(step.function, *a, *b);
  }
  return steps;
}

/// The answer to a comparison such as "position >= 0", if it is the same everywhere.
std::optional<bool> settled_comparison(const Expr& expr, const Vals& operands, const Sizes& shape) {
  const Instruction& last = expr.code.back();
  if (last.function != Fn::Less && last.function != Fn::LessEqual) return std::nullopt;
  const std::vector<Lattice> steps = lattices_of(expr, operands, shape);
  const bool is_strict = last.function == Fn::Less;
  const Lattice& larger = steps[last.operands[is_strict ? 0 : 1]];
  const Lattice& smaller = steps[last.operands[is_strict ? 1 : 0]];
  const Lattice gap = larger && smaller ? combined_lattice(Fn::Sub, *larger, *smaller) : std::nullopt;
  return gap && highest_index(*gap) ? std::optional(!is_strict) : std::nullopt;
}

Val spread(const Val& source, const Sizes& shape) {
  return source.shape() == shape ? source : emit_fitting(op::Broadcast{shape}, {source});
}

Val simpler_map(const op::Map& map, const Vals& operands, const Sizes& shape) {
  Vals sources;
  for (const Val& operand : operands) sources.push_back(operand.repeated() ? operand.repeated() : operand);
  const bool only_selects = map.expr.code.back().function == Fn::Select && operands.size() == 3;
  if (only_selects && sources[0].is_constant() && sources[0].count() == 1 && operands[1].type() == operands[2].type()) {
    return spread(operands[sources[0].integer() != 0 ? 1 : 2], shape);
  }
  if (!std::ranges::equal(sources, operands, &Val::is)) return spread(emit(map, sources), shape);
  const std::optional<bool> answer = settled_comparison(map.expr, operands, shape);
  return answer ? spread(scalar(*answer ? 1 : 0, DType::Bool), shape) : Val();
}

Val simpler_slice_of_constant(const op::Slice& range, const Val& x) {
  const std::optional<int64_t> step = common_step(x.tensor());
  if (!step) return {};
  const int64_t first = x.tensor().integer(0);
  if (*step == 0) return spread(as_data(first, x.type()), range.shape);
  const auto axis = std::ranges::find(x.shape(), x.count()) - x.shape().begin();
  if (axis == x.rank() || range.shape.count() != range.shape[axis]) return {};
  const op::Count count{first + range.starts[axis] * *step, range.steps[axis] * *step, range.shape[axis]};
  return reshape(cast(emit_fitting(count, {}), x.type()), range.shape);
}

}  // namespace

/// For a result of an open shape. Gives nothing where there is no simpler way.
Val Emitter::shortcut(const Op& op, const Vals& operands, const Sizes& shape) {
  if (const auto* map = std::get_if<op::Map>(&op)) return simpler_map(*map, operands, shape);
  if (operands.empty()) return {};
  const Val& x = operands[0];
  if (x.repeated() && std::holds_alternative<op::Broadcast>(op)) return spread(x.repeated(), shape);
  if (x.repeated() && x.repeated().count() == 1 && is_view(op)) return spread(reshape(x.repeated(), {}), shape);
  if (const auto* gather = std::get_if<op::GatherElements>(&op); gather && x.is_constant()) {
    const bool is_blank = operands[1].lattice() && common_step(x.tensor()) == 0;
    if (!is_blank || !require_inside(operands[1], x.dim(gather->axis))) return {};
    return spread(as_data(x.tensor().integer(0), x.type()), shape);
  }
  const auto* range = std::get_if<op::Slice>(&op);
  if (range == nullptr) return {};
  if (x.is_constant()) return simpler_slice_of_constant(*range, x);
  const Vals& parts = x.state().index_parts;
  if (parts.empty() || !range->starts.back().is_number() || shape != with_dim(x, -1, 1)) return {};
  return std::ranges::count(range->steps, 1) == x.rank() ? parts[range->starts.back().number()] : Val();
}

void Emitter::note_structure(const Op& op, const Vals& operands, Val::State& result) try {
  if (std::holds_alternative<op::Broadcast>(op) && operands[0].count() != 0) result.repeated = operands[0];
  if (!is_index_type(result.type)) return;
  if (const auto* count = std::get_if<op::Count>(&op)) result.lattice = View{result.shape, {count->step}, count->first};
  if (const auto* map = std::get_if<op::Map>(&op))
    result.lattice = lattices_of(map->expr, operands, result.shape).back();
  if (is_view(op)) {
    if (const Lattice source = lattice_in(operands[0], operands[0].shape())) result.lattice = apply_view(op, *source);
  }
  const auto is_column = [](const Val& part) { return part.dim(-1) == 1; };
  const auto* joining = std::get_if<op::Concat>(&op);
  if (joining && joining->axis == operands[0].rank() - 1 && std::ranges::all_of(operands, is_column)) {
    result.index_parts = operands;
  }
} catch (const Error&) {
  result.lattice.reset();  // It overflows.
}

}  // namespace pn::importer
