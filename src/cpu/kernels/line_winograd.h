// The transforms of Winograd's F(4, r) along one axis.
#pragma once

#include "cpu/kernels/line_transforms.h"
#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

/// With factors that are known here, zeros and ones cost no multiplication.
template <int Points>
PN_INLINE Floats weighted_sum(Floats sum, const float (&factors)[kMostLinePoints], const Floats (&terms)[Points]) {
  PN_UNROLL for (int i = 0; i < Points; ++i) {
    if (factors[i] != 0) sum += factors[i] * terms[i];
  }
  return sum;
}

template <int Points, bool Input>
void transform_line(const LineTiles& given) {
  static constexpr LineTransforms kForms(Points);
  const LineTiles line = given;
  const int64_t step = line.dilation * line.pixel_stride;
  float* pixels = line.pixels;
  for (int64_t tile = 0, phase = 0; tile < line.count; ++tile, pixels += line.pixel_stride) {
    float* const planes = line.planes + tile * line.tile_stride;
    for_vectors(line.channels, [&](int64_t at, int64_t count) PN_LAMBDA {
      Floats terms[Points];
      PN_UNROLL for (int i = 0; i < Points; ++i) {
        terms[i] = Input ? load(pixels + i * step + at, count) : load(planes + i * line.plane_stride + at);
      }
      PN_UNROLL for (int i = 0; i < (Input ? Points : kLineTile); ++i) {
        if (Input) store(planes + i * line.plane_stride + at, weighted_sum(splat(-0.0F), kForms.input[i], terms));
        if (!Input) store(pixels + i * step + at, weighted_sum(load(line.bias + at), kForms.output[i], terms));
      }
    });
    if (++phase < line.dilation) continue;
    phase = 0;
    pixels += (kLineTile - 1) * step;
  }
}

template <bool Input>
void transform_line_of(int points, const LineTiles& line) {
  if (points == 6) return transform_line<6, Input>(line);
  points == 7 ? transform_line<7, Input>(line) : transform_line<8, Input>(line);
}

}  // namespace
}  // namespace pn::cpu
