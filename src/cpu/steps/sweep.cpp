#include "cpu/steps/sweep.h"

#include <algorithm>

namespace pn::cpu {

/// Lists the axes from the first view's fastest, as one where each view steps through them evenly.
void Sweep::join_axes(std::span<const Array> views, size_t rank) {
  const size_t count = views.size();
  strides_.resize((rank + 2) * count);
  outer_.reserve(rank + 2);
  outer_.clear();
  const auto pace = [&](const Axis& axis) { return static_cast<uint64_t>(std::abs(stride(axis, 0))) - 1; };
  for (size_t axis = rank; axis-- > 0;) {
    const Axis next{views[0].extent(axis), axis * count};
    if (next.extent == 1) continue;
    for (size_t i = 0; i < count; ++i) strides_[next.strides + i] = views[i].stride(axis);
    outer_.insert(std::ranges::upper_bound(outer_, pace(next), {}, pace), next);
  }
  size_t kept = 0;
  for (const Axis next : outer_) {
    bool continues = kept > 0;
    for (size_t i = 0; i < count && continues; ++i) {
      continues = stride(next, i) == stride(outer_[kept - 1], i) * outer_[kept - 1].extent;
    }
    if (continues) {
      outer_[kept - 1].extent *= next.extent;
    } else {
      outer_[kept++] = next;
    }
  }
  outer_.resize(kept);
  for (; kept < 2; ++kept) {
    outer_.push_back({1, (rank + kept) * count});
    std::fill_n(&strides_[outer_.back().strides], count, kept == 0 ? 1 : 0);
  }
}

bool Sweep::bind(const Fit& fit, std::span<Array> views, int64_t block_size) {
  for (Array& view : views) view.bind(fit);
  if (views[0].count() == 0) return false;
  cover(views, views[0].rank(), block_size);
  return true;
}

void Sweep::cover(std::span<const Array> views, size_t rank, int64_t block_size, int64_t least_columns) {
  join_axes(views, rank);
  const auto take = [&](size_t position) {
    const Axis axis = outer_[position];
    outer_.erase(outer_.begin() + position);
    return axis;
  };
  columns_ = take(0);
  // Rows follow the axis along which a transposed view is contiguous. Else they are the nearest long axis.
  size_t row_axis = 0;
  bool transposes = false;
  for (size_t position = 0; position < outer_.size() && !transposes; ++position) {
    for (size_t i = 0; i < views.size(); ++i) {
      transposes = transposes || (stride(outer_[position], i) == 1 && std::abs(stride(columns_, i)) > 1);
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
  int64_t offset = block.top * stride(rows_, view) + block.left * stride(columns_, view);
  int64_t rest = block.outer;
  for (const Axis& axis : outer_) {
    offset += rest % axis.extent * stride(axis, view);
    rest /= axis.extent;
  }
  return offset;
}

}  // namespace pn::cpu
