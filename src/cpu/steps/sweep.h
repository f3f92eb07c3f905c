// Covers several views of one shape with two-dimensional blocks, in the memory order of the first view.
#pragma once

#include "cpu/runtime/array.h"

namespace pn::cpu {

class Sweep {
 public:
  struct Block {
    int64_t outer, top, left, rows, columns;
  };

  /// Covers the first `rank` axes, none of them empty. A block has at most `block_size` elements.
  /// Rows and columns change places if that makes the rows longer, and they are shorter than `least_columns`.
  /// Allocates only the first time.
  void cover(std::span<const Array> views, size_t rank, int64_t block_size, int64_t least_columns = 1);
  /// Binds the views, and covers all of them. False if they are empty.
  bool bind(const Fit& fit, std::span<Array> views, int64_t block_size);

  [[nodiscard]] int64_t blocks() const { return blocks_; }
  [[nodiscard]] Block block(int64_t index) const;
  /// Of a block's first element, from the view's own offset.
  [[nodiscard]] int64_t offset(size_t view, const Block& block) const;
  [[nodiscard]] int64_t row_stride(size_t view) const { return stride(rows_, view); }
  [[nodiscard]] int64_t column_stride(size_t view) const { return stride(columns_, view); }

  /// Tasks are runs of blocks that are long enough to be worth handing to a thread.
  [[nodiscard]] int64_t tasks() const { return ceil_div(blocks_, task_blocks_); }
  template <class Visit>
  void for_blocks(int64_t task, const Visit& visit) const {
    for (int64_t i = task * task_blocks_; i < std::min(blocks_, (task + 1) * task_blocks_); ++i) visit(block(i));
  }

 private:
  struct Axis {
    int64_t extent = 1;
    size_t strides = 0;  // Where the views' strides start in strides_.
  };

  [[nodiscard]] int64_t stride(const Axis& axis, size_t view) const { return strides_[axis.strides + view]; }
  void join_axes(std::span<const Array> views, size_t rank);

  Shape strides_;
  std::vector<Axis> outer_;  // From the fastest.
  Axis rows_, columns_;
  int64_t block_rows_ = 1, block_columns_ = 1, blocks_down_ = 1, blocks_across_ = 1, blocks_ = 0, task_blocks_ = 1;
};

}  // namespace pn::cpu
