#include "cpu/steps/stage.h"

#include <algorithm>

namespace pn::cpu {
namespace {

int64_t inputs_spanned(const BoundConvolution& convolution, size_t axis, int64_t outputs) {
  return (outputs - 1) * convolution.strides[axis] + (convolution.kernel[axis] - 1) * convolution.dilations[axis] + 1;
}

}  // namespace

Stage::Stage(const BoundConvolution& convolution, const Format& format, int64_t height, int64_t width, int64_t pitch,
             bool is_planar)
    : encoding(format.encoding()), planar(is_planar), depth(convolution.kernel[0]), number_bytes(size_of(format.type)) {
  const int64_t rows = std::min(inputs_spanned(convolution, 1, height), height * convolution.kernel[1]);
  rows_shared = rows == inputs_spanned(convolution, 1, height);
  output_rows = rows_shared ? convolution.strides[1] : convolution.kernel[1];
  tap_rows = rows_shared ? convolution.dilations[1] : 1;
  pixel_bytes = planar ? number_bytes : pitch * number_bytes;
  output_bytes = pixel_bytes * convolution.strides[2];
  line_bytes = inputs_spanned(convolution, 2, width) * pixel_bytes;
  if (planar) line_bytes = round_up(line_bytes + 3, 64);  // A step may reach up to 3 bytes past the kernel.
  row_bytes = planar ? line_bytes * pitch : line_bytes;
  plane_bytes = rows * row_bytes;
}

void Stage::fill(const Frame& frame, const BoundConvolution& convolution, int64_t first, int64_t channels,
                 const Triple& at, int64_t height, int64_t width, std::byte* scratch) const {
  const Array& x = convolution.x;
  const auto pad = [&](std::byte* from, int64_t bytes) {
    if (bytes == 0) return;
    if (padding == 0) return void(std::memset(from, static_cast<int>(encoding.zero), bytes));
    std::fill_n(reinterpret_cast<float*>(from), bytes / 4, padding);
  };
  const auto origin = [&](size_t axis) { return at[axis] * convolution.strides[axis] - convolution.pads[axis]; };
  const int64_t span = inputs_spanned(convolution, 2, width);
  const int64_t left = std::clamp<int64_t>(-origin(2), 0, span);
  const int64_t right = std::clamp(x.extent(kWidth) - origin(2), left, span);
  const int64_t rows = rows_shared ? inputs_spanned(convolution, 1, height) : height * convolution.kernel[1];
  const bool has_gaps = !planar && channels * number_bytes != pixel_bytes;
  for (int64_t plane = 0; plane < depth; ++plane) {
    const int64_t z = origin(0) + plane * convolution.dilations[0];
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t y = origin(1) + (rows_shared ? row
                                                 : row / convolution.kernel[1] * convolution.strides[1] +
                                                       row % convolution.kernel[1] * convolution.dilations[1]);
      std::byte* line = scratch + plane * plane_bytes + row * row_bytes;
      const bool inside = z >= 0 && z < x.extent(kDepth) && y >= 0 && y < x.extent(kHeight) && left < right;
      if (!inside || has_gaps) pad(line, row_bytes);
      if (!inside) continue;
      for (int64_t i = 0; i < (planar ? channels : 1) && !has_gaps; ++i) {
        pad(line + i * line_bytes, left * pixel_bytes);
        pad(line + i * line_bytes + right * pixel_bytes,
            (planar ? line_bytes : span * pixel_bytes) - right * pixel_bytes);
      }
      const int64_t offset = first + pixel_offset(x, {z, y, origin(2) + left});
      const Matrix target{line + left * pixel_bytes, (planar ? line_bytes : pixel_bytes) / number_bytes, 1, encoding};
      if (planar) {
        frame.kernels.convert(frame.matrix(x, offset, x.stride(0), x.stride(kWidth)), target, channels, right - left);
      } else {
        frame.kernels.convert(frame.matrix(x, offset, x.stride(kWidth), x.stride(0)), target, right - left, channels);
      }
    }
  }
}

}  // namespace pn::cpu
