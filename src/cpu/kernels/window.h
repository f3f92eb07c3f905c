// Depthwise convolution and pooling: each channel slides alone, so a vector holds neighbouring channels.
#pragma once

#include "cpu/kernels/vector.h"

namespace pn::cpu {
namespace {

/// With a kernel width that is known here, each input is loaded once for all the outputs of the row that use it.
template <int Pixels, int Width, int Stride, bool AtBorder>
PN_INLINE void depthwise_channels(const WindowRow& row, int64_t x) {
  const int64_t channels = row.channels;
  const int64_t pitch = row.source_pixel_stride;
  const int64_t first = row.first_inside - x * row.stride;
  const int64_t end = row.end_inside - x * row.stride;
  const auto read = [&](const float* pixel, int64_t i) PN_LAMBDA {
    return !AtBorder || __builtin_expect(i >= first && i < end, true) ? load(pixel) : Floats{};
  };
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const float* weights = row.weights + channel;
    const float* source = row.source + x * row.stride * pitch + channel;
    Floats sums[Pixels];
    PN_UNROLL for (int p = 0; p < Pixels; ++p) sums[p] = load(row.bias + channel);
    for (int64_t y = 0; y < row.kernel_height; ++y, source += row.source_row_stride) {
      if constexpr (Width == 0) {
        for (int64_t tap = 0; tap < row.kernel_width; ++tap, weights += channels) {
          PN_UNROLL for (int p = 0; p < Pixels; ++p) {
            const int64_t i = p * row.stride + tap * row.dilation;
            sums[p] += load(weights) * read(source + i * pitch, i);
          }
        }
      } else {
        Floats taps[Width];
        PN_UNROLL for (int tap = 0; tap < Width; ++tap, weights += channels) taps[tap] = load(weights);
        const float* pixel = source;
        PN_UNROLL for (int i = 0; i < (Pixels - 1) * Stride + Width; ++i, pixel += pitch) {
          asm("" : "+r"(pixel));  // One running address; the compiler would spill one for each input.
          const Floats input = read(pixel, i);
          PN_UNROLL for (int tap = 0; tap < Width; ++tap) {
            if (i >= tap && (i - tap) % Stride == 0 && (i - tap) / Stride < Pixels)
              sums[(i - tap) / Stride] += input * taps[tap];
          }
        }
      }
    }
    if (row.clamps) {
      PN_UNROLL for (int p = 0; p < Pixels; ++p) sums[p] = clamp(sums[p], row.low, row.high);
    }
    float* out = row.out + x * row.out_pixel_stride + channel;
    PN_UNROLL for (int p = 0; p < Pixels; ++p, out += row.out_pixel_stride) {
      asm("" : "+r"(out));
      store(out, sums[p]);
    }
  }
}

template <int Pixels, int Width, int Stride>
PN_INLINE void depthwise_pixels(const WindowRow& row, int64_t x) {
  const int64_t last = (x + Pixels - 1) * row.stride + (row.kernel_width - 1) * row.dilation;
  if (x * row.stride >= row.first_inside && last < row.end_inside)
    return depthwise_channels<Pixels, Width, Stride, false>(row, x);
  depthwise_channels<Pixels, Width, Stride, true>(row, x);
}

template <int Width, int Stride>
void depthwise_row(const WindowRow& given) {
  const WindowRow row = given;
  for (int64_t x = 0; x < row.width;) {
    const int64_t left = row.width - x;
    if (left > 7 * ((left + 7) / 8) && left >= 8) {  // Tiles of seven would be more.
      depthwise_pixels<8, Width, Stride>(row, x);
      x += 8;
    } else if (row.width >= 7 && left > 4) {
      x = smaller(x, row.width - 7);  // The last tile overlaps the one before it.
      depthwise_pixels<7, Width, Stride>(row, x);
      x += 7;
    } else if (row.width >= 4) {
      x = smaller(x, row.width - 4);
      depthwise_pixels<4, Width, Stride>(row, x);
      x += 4;
    } else {
      depthwise_pixels<1, 0, 0>(row, x);
      ++x;
    }
  }
}

void depthwise(const WindowRow& row) {
  const auto is = [&](int width, int stride) {
    return row.dilation == 1 && row.kernel_width == width && row.stride == stride;
  };
  if (is(3, 1)) return depthwise_row<3, 1>(row);
  if (is(3, 2)) return depthwise_row<3, 2>(row);
  if (is(5, 1)) return depthwise_row<5, 1>(row);
  if (is(5, 2)) return depthwise_row<5, 2>(row);
  if (is(7, 1)) return depthwise_row<7, 1>(row);
  depthwise_row<0, 0>(row);
}

/// Several pixels must lie wholly inside.
template <Fold How, int Pixels>
PN_INLINE void pool_pixels(const WindowRow& row, int64_t x) {
  const int64_t pitch = row.source_pixel_stride;
  for (int64_t channel = 0; channel < row.channels; channel += kLanes) {
    Floats results[Pixels];
    PN_UNROLL for (int p = 0; p < Pixels; ++p) results[p] = fold_identity<How>();
    for (int64_t y = 0; y < row.kernel_height; ++y) {
      for (int64_t tap = 0, i = x * row.stride; tap < row.kernel_width; ++tap, i += row.dilation) {
        if (Pixels == 1 && (i < row.first_inside || i >= row.end_inside)) continue;
        const float* source = row.source + y * row.source_row_stride + i * pitch + channel;
        PN_UNROLL for (int p = 0; p < Pixels; ++p) results[p] =
            folded<How>(results[p], load(source + p * row.stride * pitch));
      }
    }
    PN_UNROLL for (int p = 0; p < Pixels; ++p) store(row.out + (x + p) * row.out_pixel_stride + channel, results[p]);
  }
}

template <Fold How>
void pool_row(const WindowRow& given) {
  const WindowRow row = given;
  for (int64_t x = 0; x < row.width;) {
    const int64_t last = (x + 3) * row.stride + (row.kernel_width - 1) * row.dilation;
    const bool takes_four = x + 4 <= row.width && x * row.stride >= row.first_inside && last < row.end_inside;
    takes_four ? pool_pixels<How, 4>(row, x) : pool_pixels<How, 1>(row, x);
    x += takes_four ? 4 : 1;
  }
}

void pool(Fold fold, const WindowRow& row) { fold == Fold::Sum ? pool_row<Fold::Sum>(row) : pool_row<Fold::Max>(row); }

}  // namespace
}  // namespace pn::cpu
