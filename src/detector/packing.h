// How a frame of any size reaches a device graph of fixed shapes. Bilinear resizing reads at most two rows and two
// columns for each of the model's, so those pixels always fit a fixed buffer; a table says where each one lies.
#pragma once

#include "vision/preprocessing.h"

namespace pn::detector {

class Packing {
 public:
  /// The table's lines. The last is the padding's colour where there is padding, else 0.
  enum Field : uint8_t { kFirst, kSecond, kFirstWeight, kSecondWeight, kPadding, kFields };

  /// The bytes of pixels that one frame may take, and the length of each line of its table.
  static int64_t capacity(const vision::Preprocessing& input) { return int64_t{12} * input.width * input.height; }
  static int64_t table_length(const vision::Preprocessing& input) {
    return round_up(input.width + input.height + 3, 4);
  }

  /// For every frame with the size and colour order of `frame`, as entry `slot` of a batch.
  Packing(const vision::Preprocessing& input, const vision::Frame& frame, int slot);

  [[nodiscard]] bool suits(const vision::Frame& frame) const;
  /// Each line holds one field of the taps for the model's columns and then its rows, with positions in bytes from the
  /// batch's start. The first line goes on with the place of each channel within a pixel.
  [[nodiscard]] const std::vector<int32_t>& table() const { return table_; }

  [[nodiscard]] int64_t rows() const { return static_cast<int64_t>(rows_.size()); }
  [[nodiscard]] int64_t row_bytes() const { return row_bytes_; }
  /// Writes the packed rows from `first` up to `end`. `target` is where this slot's row 0 belongs.
  void pack(const vision::Frame& frame, int64_t first, int64_t end, std::byte* target) const;

 private:
  vision::Frame frame_;  // Its pixels are never read.
  std::vector<int32_t> rows_;
  std::vector<int32_t> columns_;  // Empty where whole rows fit.
  int64_t row_bytes_ = 0;
  std::vector<int32_t> table_;
};

}  // namespace pn::detector
