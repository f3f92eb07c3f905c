// Tensors seen as many lines that run along some of their axes, whatever their strides.
#pragma once

#include "cpu/lower/lowering.h"
#include "cpu/steps/sweep.h"

namespace pn::cpu {

/// The operand with `axes` joined into one last axis. An input is copied if its strides do not allow that.
Operand input_lines(Lowering& lowering, ValueId value, const Shape& axes);
Operand output_lines(Lowering& lowering, ValueId value, const Shape& axes);

/// Deals out the lines of operands that differ only in their last extent.
class LineSet {
 public:
  /// Some evenly spaced lines.
  struct Group {
    const LineSet& set;
    Sweep::Block block;

    [[nodiscard]] int64_t lines() const { return block.columns; }
    [[nodiscard]] int64_t offset(size_t operand, int64_t line = 0) const {
      return set.sweep_.offset(operand, block) + line * set.sweep_.column_stride(operand);
    }
    /// One line a row.
    [[nodiscard]] Matrix matrix(const Frame& frame, size_t operand, int64_t first_line = 0) const {
      const Array& whole = set.operands[operand];
      return frame.matrix(whole, offset(operand, first_line), set.sweep_.column_stride(operand), set.stride(operand));
    }
  };

  /// The first operand is the input.
  explicit LineSet(std::vector<Array> lines) : operands(std::move(lines)), last_axis_(operands[0].rank() - 1) {}

  /// False if the second operand is empty. The input's lines may be empty even so.
  bool bind(const Fit& fit);

  [[nodiscard]] int64_t length(size_t operand = 0) const { return operands[operand].extent(last_axis_); }
  [[nodiscard]] int64_t stride(size_t operand = 0) const { return operands[operand].stride(last_axis_); }
  [[nodiscard]] int64_t group_lines() const { return group_lines_; }

  /// Calls visit(group, scratch) in parallel.
  template <class Visit>
  void for_groups(const Frame& frame, const Visit& visit) const {
    frame.parallel(sweep_.blocks(), [&](int64_t task, Worker& worker) {
      Group group{*this, sweep_.block(task)};
      for (int64_t row = 0; row < group.block.rows; ++row, ++group.block.top) visit(group, worker.scratch);
    });
  }

  std::vector<Array> operands;

 private:
  size_t last_axis_;
  int64_t group_lines_ = 1;
  Sweep sweep_;
};

}  // namespace pn::cpu
