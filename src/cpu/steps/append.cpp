// Append, which moves only the updates where its cache has room for them.
#include "cpu/lower/lowering.h"

namespace pn::cpu {
namespace {

/// The result's lines are evenly spaced and each is dense, as are the updates.
class AppendStep : public CopyableStep<AppendStep> {
 public:
  AppendStep(Lowering& lowering, const op::Append& append, const Operand& result, const Operand& updates,
             const Operand& starts)
      : result_(lowering.array(result)), updates_(lowering.array(updates)), starts_(lowering.array(starts)) {
    const Sizes& shape = result.view.shape;
    const auto axis = shape.begin() + append.axis;
    numbers_ =
        lowering.numbers({Sizes(shape.begin(), axis).count(), result.stride(append.axis - 1),
                          Sizes(axis + 1, shape.end()).count(), append.kept, *axis, updates.extent(append.axis)});
  }

  bool bind(const Fit& fit) override {
    bind_all(fit, result_, updates_, starts_, numbers_);
    return result_.count() > 0;
  }

  void run(const Frame& frame) const override {
    const int64_t row = numbers_[kRow];
    const int64_t bytes = row * result_.format.bytes();
    const int64_t steps = numbers_[kSteps];
    for (int64_t line = 0; line < numbers_[kLines]; ++line) {
      const int64_t start = frame.elements<int64_t>(starts_)[line * starts_.count() / numbers_[kLines]];
      if (start < 0 || start > numbers_[kLength] - steps) {
        fail("The index {} is out of range for {} updates to an axis of {} elements. Check the input's values.", start,
             steps, numbers_[kLength]);
      }
      std::byte* const to = frame.address(result_, line * numbers_[kPitch]);
      std::memset(to + numbers_[kKept] * bytes, 0, (numbers_[kLength] - numbers_[kKept]) * bytes);
      std::memcpy(to + start * bytes, frame.address(updates_, line * steps * row), steps * bytes);
    }
  }

 private:
  enum Number : uint8_t { kLines, kPitch, kRow, kKept, kLength, kSteps };

  Array result_, updates_, starts_;
  Numbers numbers_;
};

}  // namespace

bool lower_append(Lowering& lowering, const Node& node) {
  const auto* append = node.as<op::Append>();
  if (!append) return false;
  const Operand cache = lowering.input(node.inputs[0]);
  const Operand updates = lowering.input(node.inputs[1]);
  const Value& value = lowering.graph[node.outputs[0]];
  const Format format = Format::of(value);
  const auto copies = [&](const Operand& from) {
    return from.format == format || (from.format.is_real() && format.is_real());
  };
  if (!append->in_place && (format.quantized || !copies(cache) || !copies(updates))) return false;

  const auto part = [&](const Operand& whole, const Size& first, const Size& count) {
    return whole.with(part_of(whole.view, append->axis, first, count));
  };
  const Operand result = append->in_place ? part(cache, 0, append->length) : lowering.dense_output(node.outputs[0]);
  if (append->in_place) lowering.place(node.outputs[0], result);
  emit_copy(lowering, part(cache, 0, append->kept), part(result, 0, append->kept));
  const Size steps = updates.extent(append->axis);
  if (node.inputs.size() == 2) {
    emit_copy(lowering, updates, part(result, append->kept, steps));
    const Operand rest = part(result, append->kept + steps, append->length - append->kept - steps);
    const Operand zero = lowering.constant(Tensor(format.is_real() ? DType::F32 : format.type, {}));
    emit_copy(lowering, zero.with(broadcast_to(zero.view, rest.view.shape)), rest);
    return true;
  }
  const Operand rows = updates.format == format ? lowering.dense(updates)
                                                : lowering.copied(updates, row_major_order(value.rank()), format);
  const Operand starts = lowering.dense(lowering.input(node.inputs[2]));
  const Operand lines =
      result.with({result.view.shape, (append->in_place ? cache : result).view.shape.strides(), result.view.offset});
  lowering.emit({"append", format.type}, std::make_unique<AppendStep>(lowering, *append, lines, rows, starts),
                {result, rows, starts});
  return true;
}

}  // namespace pn::cpu
