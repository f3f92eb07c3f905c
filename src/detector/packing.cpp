#include "detector/packing.h"

#include <algorithm>

namespace pn::detector {
namespace {

/// Gives the positions that `taps` read, and renumbers the taps to count only those.
std::vector<int32_t> keep_used(std::vector<vision::Tap>& taps) {
  std::vector<int32_t> used;
  const auto renumber = [&](int32_t& position) {
    // Taps move forwards, so a position that is not new is one of the last two.
    if (used.empty() || position > used.back()) used.push_back(position);
    position = static_cast<int32_t>(used.size()) - (position == used.back() ? 1 : 2);
  };
  for (vision::Tap& tap : taps) {
    if (tap.first_weight + tap.second_weight == 0) continue;
    renumber(tap.first);
    renumber(tap.second);
  }
  return used;
}

}  // namespace

Packing::Packing(const vision::Preprocessing& input, const vision::Frame& frame, int slot) : frame_(frame) {
  const vision::Placement place = input.place(frame.width, frame.height);
  table_ = vision::taps_for(input.height, place.top, place.height, frame.height);
  std::vector<vision::Tap> columns = vision::taps_for(input.width, place.left, place.width, frame.width);
  rows_ = keep_used(table_);
  if (rows() * frame.width * 3 > capacity(input)) columns_ = keep_used(columns);
  row_bytes_ = 3 * (columns_.empty() ? frame.width : std::ssize(columns_));

  for (vision::Tap& tap : table_) {
    for (int32_t* row : {&tap.first, &tap.second})
      *row = static_cast<int32_t>(slot * capacity(input) + *row * row_bytes_);
  }
  for (const vision::Tap& tap : columns) {
    table_.push_back({tap.first * 3, tap.second * 3, tap.first_weight, tap.second_weight});
  }
  const bool reversed = frame.bgr != (input.bgr && input.channels == 3);
  table_.push_back({reversed ? 2 : 0, 1, reversed ? 0 : 2, 0});
}

bool Packing::suits(const vision::Frame& frame) const {
  return frame.width == frame_.width && frame.height == frame_.height && frame.bgr == frame_.bgr;
}

void Packing::pack(const vision::Frame& frame, int64_t first, int64_t end, std::byte* target) const {
  for (int64_t row = first; row < end; ++row) {
    const uint8_t* from = frame.pixels + rows_[row] * frame.row_bytes;
    std::byte* to = target + row * row_bytes_;
    if (columns_.empty()) std::memcpy(to, from, row_bytes_);
    for (const int32_t column : columns_) {
      std::memcpy(to, from + int64_t{3} * column, 3);
      to += 3;
    }
  }
}

}  // namespace pn::detector
