// With fixed sizes, positions, masks of ones and the like fold to constants. With open sizes they cannot, so the
// Emitter remembers which tensors count or repeat, and works on what they are made from.
#include <algorithm>

#include "onnx/lowering/arrays.h"
#include "onnx/lowering/emitter.h"

namespace pn::importer {
namespace {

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

}  // namespace

/// For a result of an open shape. Gives nothing where there is no simpler way.
Val Emitter::shortcut(const Op& op, const Vals& operands, const Sizes& shape) {
  if (operands.empty()) return {};
  const Val& x = operands[0];
  const auto spread = [&](const Val& source) {
    return source.shape() == shape ? source : emit(op::Broadcast{shape}, {source}, Check::No)[0];
  };
  if (std::holds_alternative<op::Map>(op)) {
    Vals sources;
    for (const Val& operand : operands) sources.push_back(operand.repeated() ? operand.repeated() : operand);
    if (std::ranges::none_of(operands, [](const Val& operand) { return bool(operand.repeated()); })) return {};
    return spread(emit(op, sources)[0]);
  }
  if (x.repeated() && std::holds_alternative<op::Broadcast>(op)) return spread(x.repeated());
  if (x.repeated() && x.repeated().count() == 1 && is_view(op)) return spread(reshape(x.repeated(), {}));

  const auto* range = std::get_if<op::Slice>(&op);
  if (range == nullptr || !x.is_constant()) return {};
  const std::optional<int64_t> step = common_step(x.tensor());
  if (!step) return {};
  const int64_t first = x.tensor().integer(0);
  if (*step == 0) return spread(as_data(first, x.type()));
  const auto axis = std::ranges::find(x.shape(), x.count()) - x.shape().begin();
  if (axis == x.rank() || shape.count() != shape[axis]) return {};
  const op::Count count{first + range->starts[axis] * *step, range->steps[axis] * *step, shape[axis]};
  return reshape(cast(emit(count, {}, Check::No)[0], x.type()), shape);
}

void Emitter::note_structure(const Op& op, const Vals& operands, Val::State& result) {
  if (const auto* count = std::get_if<op::Count>(&op)) result.progression = *count;
  if (std::holds_alternative<op::Broadcast>(op) && operands[0].count() != 0) result.repeated = operands[0];
  if (std::holds_alternative<op::Reshape>(op)) result.progression = operands[0].progression();
  const auto* map = std::get_if<op::Map>(&op);
  if (map == nullptr || !is_index_type(result.type) || !operands[0].progression()) return;
  const Fn function = map->expr.code.back().function;
  if (function == Fn::Cast) result.progression = operands[0].progression();
  if (function != Fn::Add || operands.size() != 2 || operands[1].count() != 1) return;
  if (const std::optional<Size> offset = operands[1].known_size()) {
    op::Count moved = *operands[0].progression();
    moved.first += *offset;
    result.progression = moved;
  }
}

}  // namespace pn::importer
