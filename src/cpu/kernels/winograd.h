// The input and output transforms of Winograd's F(2, 3) at the points 0, 1, -1, and F(4, 3) at 0, 1, -1, 2, -2.
#pragma once

#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

PN_INLINE void transform_input(const Floats (&d)[4], Floats (&t)[4]) {
  t[0] = d[0] - d[2];
  t[1] = d[1] + d[2];
  t[2] = d[2] - d[1];
  t[3] = d[3] - d[1];
}

PN_INLINE void transform_input(const Floats (&d)[6], Floats (&t)[6]) {
  const Floats even_one = d[4] - 4 * d[2];
  const Floats odd_one = d[3] - 4 * d[1];
  const Floats even_two = d[4] - d[2];
  const Floats odd_two = d[3] - d[1];
  t[0] = 4 * (d[0] - d[2]) + even_two;
  t[1] = even_one + odd_one;
  t[2] = even_one - odd_one;
  t[3] = even_two + 2 * odd_two;
  t[4] = even_two - 2 * odd_two;
  t[5] = (d[5] - d[3]) - 4 * odd_two;
}

PN_INLINE void transform_output(const Floats (&m)[4], Floats (&y)[2]) {
  y[0] = m[0] + m[1] + m[2];
  y[1] = m[1] - m[2] + m[3];
}

PN_INLINE void transform_output(const Floats (&m)[6], Floats (&y)[4]) {
  const Floats even_one = m[1] + m[2];
  const Floats odd_one = m[1] - m[2];
  const Floats even_two = m[3] + m[4];
  const Floats odd_two = m[3] - m[4];
  y[0] = m[0] + even_one + even_two;
  y[1] = odd_one + 2 * odd_two;
  y[2] = even_one + 4 * even_two;
  y[3] = odd_one + 8 * odd_two + m[5];
}

template <int Tile>
PN_INLINE void input_tile(const WinogradTiles& tile) {
  constexpr int kSide = Tile + 2;
  for_vectors(tile.channels, [&](int64_t channel, int64_t count) PN_LAMBDA {
    Floats half_done[kSide][kSide];
    Floats line[kSide];
    PN_UNROLL for (int y = 0; y < kSide; ++y) {
      const float* row = tile.pixels + y * tile.row_stride + channel;
      PN_UNROLL for (int x = 0; x < kSide; ++x) line[x] = load(row + x * tile.pixel_stride, count);
      transform_input(line, half_done[y]);
    }
    float* plane = tile.planes + channel;
    PN_UNROLL for (int x = 0; x < kSide; ++x) {
      Floats done[kSide];
      PN_UNROLL for (int y = 0; y < kSide; ++y) line[y] = half_done[y][x];
      transform_input(line, done);
      PN_UNROLL for (int y = 0; y < kSide; ++y, plane += tile.plane_stride) store(plane, done[y]);
    }
  });
}

template <int Tile>
PN_INLINE void output_tile(const WinogradTiles& tile) {
  constexpr int kSide = Tile + 2;
  for (int64_t channel = 0; channel < tile.channels; channel += kLanes) {
    Floats half_done[kSide][Tile];
    Floats line[kSide];
    const float* plane = tile.planes + channel;
    PN_UNROLL for (int x = 0; x < kSide; ++x) {
      PN_UNROLL for (int y = 0; y < kSide; ++y, plane += tile.plane_stride) line[y] = load(plane);
      transform_output(line, half_done[x]);
    }
    const Floats bias = load(tile.bias + channel);
    PN_UNROLL for (int y = 0; y < Tile; ++y) {
      Floats done[Tile];
      PN_UNROLL for (int x = 0; x < kSide; ++x) line[x] = half_done[x][y];
      transform_output(line, done);
      float* row = tile.pixels + y * tile.row_stride + channel;
      PN_UNROLL for (int x = 0; x < Tile; ++x) store(row + x * tile.pixel_stride, done[x] + bias);
    }
  }
}

template <int Tile, bool Input>
void transform_tiles(const WinogradTiles& given) {
  WinogradTiles tile = given;
  for (; tile.count > 0; --tile.count, tile.pixels += Tile * tile.pixel_stride, tile.planes += tile.tile_stride) {
    Input ? input_tile<Tile>(tile) : output_tile<Tile>(tile);
  }
}

// Plane number x * (tile + 2) + y holds the value at row y and column x.
void winograd_input(int tile, const WinogradTiles& data) {
  tile == 2 ? transform_tiles<2, true>(data) : transform_tiles<4, true>(data);
}

void winograd_output(int tile, const WinogradTiles& data) {
  tile == 2 ? transform_tiles<2, false>(data) : transform_tiles<4, false>(data);
}

}  // namespace
}  // namespace pn::cpu
