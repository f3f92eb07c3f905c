// Copies the part of an image that a block of outputs reads into a thread's scratch memory: padded, dense, and in the
// type that the kernel multiplies in. The kernels then need to know nothing of borders, strides or storage, and the
// copy costs about as much as one of the hundreds of multiplications that each element takes part in.
#pragma once

#include "cpu/steps/convolution.h"

namespace pn::cpu {

struct Stage {
  Stage() = default;
  /// For blocks of up to `height` by `width` outputs, with room for `pitch` channels in a pixel. If `is_planar`, each
  /// of `pitch` channels has rows of its own instead.
  Stage(const BoundConvolution& convolution, const Format& format, int64_t height, int64_t width, int64_t pitch,
        bool is_planar = false);

  /// For the block of `height` by `width` outputs at `at`, and `channels` channels from the offset `first` of x.
  void fill(const Frame& frame, const BoundConvolution& convolution, int64_t first, int64_t channels, const Triple& at,
            int64_t height, int64_t width, std::byte* scratch) const;

  [[nodiscard]] int64_t bytes() const { return round_up(depth * plane_bytes, 64); }
  /// Of what an output pixel's first tap reads.
  [[nodiscard]] int64_t output_offset(int64_t y, int64_t x) const {
    return y * output_rows * row_bytes + x * output_bytes;
  }

  Encoding encoding;
  float padding = 0;  // For FP32 only; other types are padded with their zero.
  bool planar = false;
  bool rows_shared = true;  // Off where dilation or stride would leave most rows unread: each tap then has its own.
  int64_t depth = 0, number_bytes = 0, pixel_bytes = 0, output_bytes = 0, line_bytes = 0, row_bytes = 0,
          plane_bytes = 0;
  int64_t output_rows = 0, tap_rows = 0;  // The staged rows from one output row, or kernel row, to the next.
};

}  // namespace pn::cpu
