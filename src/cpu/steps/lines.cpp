// Softmax, Normalize, Reduce and Accumulate. A line that is not adjacent FP32 numbers passes through scratch memory.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/steps/line_set.h"
#include "cpu/steps/scalars.h"

namespace pn::cpu {
namespace {

bool is_plain(const Matrix& lines) { return lines.encoding.storage == Storage::F32 && lines.column_stride == 1; }

float* line_of(const Matrix& lines, int64_t line) { return static_cast<float*>(lines.data) + line * lines.row_stride; }

/// Calls transform(in, out, length) for each line; `in` and `out` may be the same. Needs scratch memory for a group.
template <class Transform>
void transform_lines(const Frame& frame, const LineSet& lines, const Transform& transform) {
  lines.for_groups(frame, [&](const LineSet::Group& group, std::byte* scratch) {
    const Matrix in = group.matrix(frame, 0);
    const Matrix out = group.matrix(frame, 1);
    const Matrix buffer{scratch, lines.length()};
    if (!is_plain(in)) frame.kernels.convert(in, buffer, group.lines(), lines.length());
    for (int64_t line = 0; line < group.lines(); ++line) {
      transform(line_of(is_plain(in) ? in : buffer, line), line_of(is_plain(out) ? out : buffer, line), lines.length());
    }
    if (!is_plain(out)) frame.kernels.convert(buffer, out, group.lines(), lines.length());
  });
}

/// Calls transform(frame, in, out, length) for each line.
template <class Transform>
class LineStep : public CopyableStep<LineStep<Transform>> {
 public:
  LineStep(LineSet lines, Transform transform) : lines_(std::move(lines)), transform_(std::move(transform)) {}

  bool bind(const Fit& fit) override { return lines_.bind(fit); }
  [[nodiscard]] int64_t scratch_bytes() const override { return lines_.group_lines() * lines_.length() * 4; }

  void run(const Frame& frame) const override {
    transform_lines(frame, lines_,
                    [&](const float* in, float* out, int64_t length) { transform_(frame, in, out, length); });
  }

 private:
  LineSet lines_;
  Transform transform_;
};

class SoftmaxStep : public CopyableStep<SoftmaxStep> {
 public:
  SoftmaxStep(LineSet lines, bool log) : lines_(std::move(lines)), log_(log) {}

  /// Whether it works with a line in each lane: for short lines, and those that lie side by side.
  [[nodiscard]] bool goes_across() const {
    const bool many = lines_.operands[0].count() >= 8 * lines_.length();
    return !log_ && many && lines_.length() <= (lines_.stride() == 1 ? 48 : 1024);
  }

  bool bind(const Fit& fit) override { return lines_.bind(fit); }
  [[nodiscard]] int64_t scratch_bytes() const override {
    return (lines_.length() + 1) * 4 * (goes_across() ? 4 * int64_t{kWideTiles.lanes} : lines_.group_lines());
  }

  void run(const Frame& frame) const override {
    if (goes_across()) return run_across(frame);
    transform_lines(frame, lines_,
                    [&](const float* in, float* out, int64_t length) { frame.kernels.softmax(in, out, length, log_); });
  }

 private:
  void run_across(const Frame& frame) const {
    const Kernels& kernels = frame.kernels;
    const int64_t length = lines_.length();
    const int64_t most = int64_t{4} * kernels.tiles.lanes;
    lines_.for_groups(frame, [&](const LineSet::Group& group, std::byte* scratch) {
      for (int64_t first = 0; first < group.lines(); first += most) {
        const int64_t count = std::min(most, group.lines() - first);
        const int64_t width = round_up(count, kernels.tiles.lanes);
        auto* powers = reinterpret_cast<float*>(scratch);
        float* factors = powers + length * width;
        kernels.convert(group.matrix(frame, 0, first), {powers, 1, width}, count, length);
        kernels.column_softmax({.scores = powers, .rows = length, .width = width, .factors = factors});
        for (float* row = powers; row < factors; row += width)
          kernels.loops[int(VectorFn::Mul)](row, row, factors, factors, width);
        kernels.convert({powers, 1, width}, group.matrix(frame, 1, first), count, length);
      }
    });
  }

  LineSet lines_;
  bool log_;
};

class ReduceStep : public CopyableStep<ReduceStep> {
 public:
  ReduceStep(LineSet lines, op::Combine combine)
      : lines_(std::move(lines)),
        fold_(combine == op::Combine::Max   ? Fold::Max
              : combine == op::Combine::Min ? Fold::Min
                                            : Fold::Sum),
        is_mean_(combine == op::Combine::Mean) {}

  bool bind(const Fit& fit) override { return lines_.bind(fit); }
  [[nodiscard]] int64_t scratch_bytes() const override {
    return lines_.group_lines() * (std::max(lines_.length(), kRows) + 2) * 4;
  }

  void run(const Frame& frame) const override {
    lines_.for_groups(frame, [&](const LineSet::Group& group, std::byte* scratch) {
      auto* results = reinterpret_cast<float*>(scratch);
      float* buffer = results + group.lines();
      Matrix in = group.matrix(frame, 0);
      if (in.column_stride != 1 && in.row_stride == 1 && group.lines() >= 8) {
        fold_across(frame, group, results, buffer);
      } else {
        if (!is_plain(in) && lines_.length() > 0)
          frame.kernels.convert(std::exchange(in, {buffer, lines_.length()}), {buffer, lines_.length()}, group.lines(),
                                lines_.length());
        for (int64_t line = 0; line < group.lines(); ++line) {
          results[line] = frame.kernels.fold_line(fold_, line_of(in, line), lines_.length());
        }
      }
      for (int64_t line = 0; line < group.lines() && is_mean_; ++line)
        results[line] /= static_cast<float>(lines_.length());
      frame.kernels.convert({results, 1}, group.matrix(frame, 1), group.lines(), 1);
    });
  }

 private:
  static constexpr int64_t kRows = 128;

  /// For lines that lie side by side, as the channels of an image do.
  void fold_across(const Frame& frame, const LineSet::Group& group, float* results, float* buffer) const {
    const int64_t width = group.lines();
    std::fill_n(results, width, fold_ == Fold::Sum ? 0 : fold_ == Fold::Max ? -INFINITY : INFINITY);
    for (int64_t first = 0; first < lines_.length(); first += kRows) {
      const int64_t rows = std::min(kRows, lines_.length() - first);
      Matrix part = frame.matrix(lines_.operands[0], group.offset(0) + first * lines_.stride(), lines_.stride(), 1);
      if (!is_plain(part)) frame.kernels.convert(std::exchange(part, {buffer, width}), {buffer, width}, rows, width);
      frame.kernels.fold_rows(fold_, line_of(part, 0), part.row_stride, rows, width, results);
    }
  }

  LineSet lines_;
  Fold fold_;
  bool is_mean_;
};

/// Reduces or accumulates integers, as in the position numbers and token counts of a transformer.
class IntegerLineStep : public CopyableStep<IntegerLineStep> {
 public:
  IntegerLineStep(LineSet lines, const op::Accumulate& how, bool reduces)
      : lines_(std::move(lines)), how_(how), reduces_(reduces) {}

  bool bind(const Fit& fit) override { return lines_.bind(fit); }
  [[nodiscard]] int64_t scratch_bytes() const override { return (lines_.length() + 1) * 8; }

  void run(const Frame& frame) const override {
    const Array& in = lines_.operands[0];
    const Array& out = lines_.operands[1];
    const int64_t length = lines_.length();
    lines_.for_groups(frame, [&](const LineSet::Group& group, std::byte* scratch) {
      auto* numbers = reinterpret_cast<int64_t*>(scratch);
      for (int64_t line = 0; line < group.lines(); ++line) {
        load_integers(in.format.type, frame.address(in, group.offset(0, line)), lines_.stride(), length, numbers);
        int64_t total = identity();
        for (int64_t i = 0; i < length; ++i) {
          int64_t& number = numbers[how_.reverse ? length - 1 - i : i];
          const int64_t before = std::exchange(total, i == 0 ? number : combined(total, number));
          number = how_.exclusive ? before : total;
        }
        if (reduces_) numbers[0] = how_.combine == op::Combine::Mean && length > 0 ? total / length : total;
        store_integers(out.format.type, numbers, lines_.length(1), frame.address(out, group.offset(1, line)),
                       lines_.stride(1));
      }
    });
  }

 private:
  [[nodiscard]] int64_t identity() const {
    if (how_.combine != op::Combine::Max && how_.combine != op::Combine::Min)
      return how_.combine == op::Combine::Product;
    if (lines_.operands[1].format.type == DType::Bool) return how_.combine == op::Combine::Min;
    const float extreme = how_.combine == op::Combine::Max ? -INFINITY : INFINITY;
    int64_t limit = 0;
    reals_to_integers(lines_.operands[1].format.type, &extreme, 1, &limit);
    return limit;
  }

  [[nodiscard]] int64_t combined(int64_t a, int64_t b) const {
    if (how_.combine == op::Combine::Max) return std::max(a, b);
    if (how_.combine == op::Combine::Min) return std::min(a, b);
    return static_cast<int64_t>(how_.combine == op::Combine::Product ? uint64_t(a) * b : uint64_t(a) + b);
  }

  LineSet lines_;
  op::Accumulate how_;
  bool reduces_;
};

/// A reduction may take its elements in any order, and that of their memory needs no copy.
Shape in_memory_order(const View& view, const Shape& axes) {
  Shape order = view.axis_order();
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  return order;
}

class LineLowering {
 public:
  LineLowering(Lowering& lowering, const Node& node, ValueId result)
      : lowering_(lowering), node_(node), result_(result) {}

  template <class Transform>
  void emit_transform(const char* tactic, LineSet set, Transform transform, const std::vector<Operand>& more = {}) {
    touched_.insert(touched_.end(), more.begin(), more.end());
    emit(tactic, std::make_unique<LineStep<Transform>>(std::move(set), std::move(transform)));
  }

  LineSet lines(const Shape& axes) {
    touched_ = {input_lines(lowering_, node_.inputs[0], axes), output_lines(lowering_, result_, axes)};
    return LineSet(lowering_.arrays(touched_));
  }

  void emit(const char* tactic, std::unique_ptr<Step> step) {
    lowering_.emit({tactic, lowering_.graph[result_].type}, std::move(step), touched_);
  }

  void lower_softmax(const op::Softmax& softmax) {
    auto step = std::make_unique<SoftmaxStep>(lines({softmax.axis}), softmax.log);
    const char* tactic = step->goes_across() ? "softmax_across" : "softmax";
    emit(tactic, std::move(step));
  }

  void lower_normalize(const op::Normalize& normalize, const Epilogue& epilogue) {
    Shape axes(lowering_.graph[result_].rank() - normalize.first_axis);
    std::iota(axes.begin(), axes.end(), normalize.first_axis);
    const auto floats = [&](ValueId id) {
      const Operand given = id == kNone ? Operand{} : lowering_.input(id);
      return given.format == Format{} ? given : lowering_.copied(given, row_major_order(given.view.shape.size()), {});
    };
    const Operand gain = floats(epilogue.gain);
    const Operand shift = floats(epilogue.bias);
    const auto transform = [normalize, gain = lowering_.array(gain), shift = lowering_.array(shift)](
                               const Frame& frame, const float* in, float* out, int64_t length) {
      const auto numbers = [&](const Array& operand) { return operand ? frame.elements<float>(operand) : nullptr; };
      frame.kernels.normalize(in, out, length, static_cast<float>(normalize.epsilon), normalize.centred, numbers(gain),
                              numbers(shift));
    };
    emit_transform("normalize", lines(axes), transform, {gain, shift});
  }

 private:
  Lowering& lowering_;
  const Node& node_;
  ValueId result_;
  std::vector<Operand> touched_;
};

}  // namespace

bool lower_lines(Lowering& lowering, const Node& node, const Epilogue& epilogue, ValueId result) {
  LineLowering lines(lowering, node, result);
  const Value& input = lowering.graph[node.inputs[0]];
  const auto* reduce = node.as<op::Reduce>();
  const auto* accumulate = node.as<op::Accumulate>();
  if ((reduce || accumulate) && fits_int64(input.logical_type()) && input.count() != 0) {
    const op::Accumulate how = reduce ? op::Accumulate{.combine = reduce->combine} : *accumulate;
    if (input.type == DType::Bool && how.combine != op::Combine::Max && how.combine != op::Combine::Min) return false;
    lines.emit(reduce ? "reduce" : "accumulate",
               std::make_unique<IntegerLineStep>(lines.lines(reduce ? reduce->axes : Shape{how.axis}), how,
                                                 reduce != nullptr));
    return true;
  }
  if (!has_real_operands(lowering.graph, node)) return false;
  if (const auto* softmax = node.as<op::Softmax>()) {
    lines.lower_softmax(*softmax);
  } else if (const auto* normalize = node.as<op::Normalize>()) {
    lines.lower_normalize(*normalize, epilogue);
  } else if (reduce && reduce->combine != op::Combine::Product) {
    const Shape axes = in_memory_order(lowering.input(node.inputs[0]).view, reduce->axes);
    lines.emit("reduce", std::make_unique<ReduceStep>(lines.lines(axes), reduce->combine));
  } else if (accumulate) {
    lines.emit_transform("accumulate", lines.lines({accumulate->axis}),
                         [how = *accumulate](const Frame&, const float* in, float* out, int64_t length) {
                           const bool multiplies = how.combine == op::Combine::Product;
                           double total = multiplies ? 1 : 0;
                           for (int64_t i = 0; i < length; ++i) {
                             const int64_t at = how.reverse ? length - 1 - i : i;
                             const double before = std::exchange(total, multiplies ? total * in[at] : total + in[at]);
                             out[at] = static_cast<float>(how.exclusive ? before : total);
                           }
                         });
  } else {
    return false;
  }
  return true;
}

}  // namespace pn::cpu
