#include "cpu/steps/sweep.h"

#include <algorithm>

namespace pn::cpu {

Sweep::Sweep(const std::vector<View>& views, int64_t block_size, int64_t least_columns) {
  const Shape order = views[0].axis_order();
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    Axis next{views[0].shape[*axis]};
    if (next.extent == 1) continue;
    bool continues = !outer_.empty();
    for (size_t i = 0; i < views.size(); ++i) {
      next.strides.push_back(views[i].strides[*axis]);
      continues = continues && next.strides[i] == outer_.back().strides[i] * outer_.back().extent;
    }
    if (continues) {
      outer_.back().extent *= next.extent;
    } else {
      outer_.push_back(std::move(next));
    }
  }
  while (outer_.size() < 2) outer_.push_back({1, Shape(views.size(), outer_.empty() ? 1 : 0)});
  const auto take = [&](size_t position) {
    Axis axis = std::move(outer_[position]);
    outer_.erase(outer_.begin() + position);
    return axis;
  };
  columns_ = take(0);
  // Rows follow the axis along which a transposed view is contiguous. Else they are the nearest long axis.
  size_t row_axis = 0;
  bool transposes = false;
  for (size_t position = 0; position < outer_.size() && !transposes; ++position) {
    for (size_t i = 0; i < views.size(); ++i) {
      transposes = transposes || (outer_[position].strides[i] == 1 && std::abs(columns_.strides[i]) > 1);
    }
    const bool too_short = outer_[row_axis].extent * columns_.extent < 512;
    if (transposes || (too_short && outer_[position].extent > outer_[row_axis].extent)) row_axis = position;
  }
  rows_ = take(row_axis);
  if (columns_.extent < std::min(least_columns, rows_.extent)) std::swap(rows_, columns_);
  block_columns_ = std::min(columns_.extent, transposes && block_size >= 1024 ? block_size / 16 : block_size);
  block_rows_ = block_size / block_columns_;
  block_rows_ = std::min(rows_.extent, block_rows_ >= 16 ? block_rows_ / 16 * 16 : block_rows_);
  blocks_down_ = ceil_div(rows_.extent, block_rows_);
  blocks_across_ = ceil_div(columns_.extent, block_columns_);
  blocks_ = blocks_down_ * blocks_across_;
  for (const Axis& axis : outer_) blocks_ *= axis.extent;
  task_blocks_ = ceil_div(8192, block_rows_ * block_columns_ + 64);
}

Sweep::Block Sweep::block(int64_t index) const {
  const int64_t left = index % blocks_across_ * block_columns_;
  index /= blocks_across_;
  const int64_t top = index % blocks_down_ * block_rows_;
  return {index / blocks_down_, top, left, std::min(block_rows_, rows_.extent - top),
          std::min(block_columns_, columns_.extent - left)};
}

int64_t Sweep::offset(size_t view, const Block& block) const {
  int64_t offset = block.top * rows_.strides[view] + block.left * columns_.strides[view];
  int64_t rest = block.outer;
  for (const Axis& axis : outer_) {
    offset += rest % axis.extent * axis.strides[view];
    rest /= axis.extent;
  }
  return offset;
}

}  // namespace pn::cpu
