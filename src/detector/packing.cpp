#include "detector/packing.h"

#include <algorithm>

#include "base/parallel_copy.h"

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
  std::vector<vision::Tap> rows = vision::taps_for(input.height, place.top, place.height, frame.height);
  std::vector<vision::Tap> columns = vision::taps_for(input.width, place.left, place.width, frame.width);
  rows_ = keep_used(rows);
  if (std::ssize(rows_) * frame.width * 3 > capacity(input)) columns_ = keep_used(columns);
  row_bytes_ = 3 * (columns_.empty() ? frame.width : std::ssize(columns_));

  const int64_t length = table_length(input);
  table_.resize(kFields * length);
  int32_t* entry = table_.data();
  const auto append = [&](const vision::Tap& tap, int64_t start, int64_t step) {
    entry[kFirst * length] = static_cast<int32_t>(start + tap.first * step);
    entry[kSecond * length] = static_cast<int32_t>(start + tap.second * step);
    entry[kFirstWeight * length] = tap.first_weight;
    entry[kSecondWeight * length] = tap.second_weight;
    entry[kPadding * length] = tap.first_weight + tap.second_weight == 0 ? input.pad : 0;
    ++entry;
  };
  for (const vision::Tap& tap : columns) append(tap, 0, 3);
  for (const vision::Tap& tap : rows) append(tap, slot * capacity(input), row_bytes_);
  const bool reversed = frame.bgr != (input.bgr && input.channels == 3);
  for (int channel = 0; channel < 3; ++channel) entry[channel] = reversed ? 2 - channel : channel;
}

bool Packing::suits(const vision::Frame& frame) const {
  return frame.width == frame_.width && frame.height == frame_.height && frame.bgr == frame_.bgr;
}

void Packing::pack(const vision::Frame& frame, int64_t first, int64_t end, std::byte* target) const {
  for (int64_t row = first; row < end; ++row) {
    const uint8_t* from = frame.pixels + rows_[row] * frame.row_bytes;
    std::byte* to = target + row * row_bytes_;
    if (columns_.empty()) copy_past_cache(to, from, row_bytes_);
    for (const int32_t column : columns_) {
      std::memcpy(to, from + int64_t{3} * column, 3);
      to += 3;
    }
  }
}

}  // namespace pn::detector
