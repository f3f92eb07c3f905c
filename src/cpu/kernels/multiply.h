// The matrix product behind Conv, MatMul and Attention. A tile of sums stays in registers while each step broadcasts
// one word of each row against the panel's vectors.
#pragma once

#include "cpu/kernels/finish.h"

namespace pn::cpu {
namespace {

constexpr Tiles kTiles = kLanes == 16 ? kWideTiles : kNarrowTiles<kLanes>;

// In assembly because GCC copies the sums between registers around these instructions' intrinsics.
template <Arithmetic Type>
PN_INLINE void accumulate(Floats& sum, Floats row, Floats weights) {
  if constexpr (Type == Arithmetic::F32) {
    sum += row * weights;
  } else if constexpr (Type == Arithmetic::BF16) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(row), "v"(weights));
  } else if constexpr (kLanes == 16) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(row), "v"(weights));
  } else {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(row), "x"(weights));
  }
}

/// `upcoming` advances by one cache line a step.
template <Arithmetic Type, int Vectors, int Rows>
void multiply_tile(const PanelProduct& product, int64_t first_row, float* out, int64_t out_stride,
                   const std::byte* upcoming) {
  Floats sums[Rows][Vectors];
  const std::byte* rows[Rows];
  PN_UNROLL for (int r = 0; r < Rows; ++r) {
    rows[r] = product.source + product.row_offsets[first_row + r];
    asm("" : "+r"(rows[r]));  // Keeps each row's address whole, so that a step needs no address arithmetic.
    const float* start = product.start + (first_row + r) * product.start_stride;
    PN_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = load(start + v * kLanes);
  }
  const std::byte* panel = product.panel;
  const int32_t* step = product.depth_offsets;
  const int32_t* const end = step + product.depth;
  do {
    const int64_t offset = *step;
    Floats weights[Vectors];
    PN_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(panel + v * sizeof(Floats));
    if (Rows <= 8) __builtin_prefetch(upcoming, 0, 2);
    PN_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats row = splat(load<float>(rows[r] + offset));
      PN_UNROLL for (int v = 0; v < Vectors; ++v) accumulate<Type>(sums[r][v], row, weights[v]);
    }
    panel += Vectors * sizeof(Floats);
    upcoming += kLanes * 4;
  } while (++step != end);
  if (Type == Arithmetic::Int8 && product.scales) {
    PN_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Floats scale = load(product.scales + v * kLanes);
      const Floats bias = load(product.bias + v * kLanes);
      PN_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = to_floats(Ints(sums[r][v])) * scale + bias;
    }
  }
  PN_UNROLL for (int r = 0; r < Rows; ++r) {
    PN_UNROLL for (int v = 0; v < Vectors; ++v) store(out + r * out_stride + v * kLanes, sums[r][v]);
  }
}

using TileLoop = void (*)(const PanelProduct&, int64_t, float*, int64_t, const std::byte*);

template <Arithmetic Type, int Vectors, int Rows = kTiles.rows[Vectors]>
PN_INLINE TileLoop tile_loop(int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tile_loop<Type, Vectors, Rows - 1>(rows);
  }
  return multiply_tile<Type, Vectors, Rows>;
}

template <Arithmetic Type, int Vectors>
void multiply_panel(const PanelProduct& product) {
  constexpr int64_t kRows = kTiles.rows[Vectors];
  constexpr int64_t kWidth = Vectors * kLanes;
  alignas(64) float tile[kRows * kWidth];
  float* sums = product.sums;
  int64_t sums_stride = product.sums_stride;
  Finish finish;
  FinishLoop finish_tile = nullptr;
  if (product.finish) {
    finish = *product.finish;
    if (finish.activation == Activation::None && !finish.residual.data && product.columns == kWidth &&
        finish.out.encoding.storage == Storage::F32) {
      sums = static_cast<float*>(finish.out.data);
      sums_stride = finish.out.row_stride;
    } else {
      finish_tile = finish_loop(finish);
    }
  }
  int64_t fetched = 0;
  for (int64_t row = 0, rows = 0; row < product.rows; row += rows) {
    const int64_t left = product.rows - row;
    rows = left >= 2 * kRows ? kRows : left > kRows ? (left + 1) / 2 : left;  // A short tile would run slowly.
    const std::byte* upcoming = fetched < product.upcoming_bytes ? product.upcoming + fetched : product.panel;
    fetched += product.depth * kLanes * 4;
    const TileLoop multiply_rows = tile_loop<Type, Vectors>(rows);
    if (!finish_tile) {
      multiply_rows(product, row, sums + row * sums_stride, sums_stride, upcoming);
      continue;
    }
    multiply_rows(product, row, tile, kWidth, upcoming);
    finish_tile(finish, tile, kWidth, rows, product.columns);
    finish.out.data = address(finish.out, rows);
    if (finish.residual.data) finish.residual.data = address(finish.residual, rows);
  }
}

template <Arithmetic Type>
void multiply(const PanelProduct& given) {
  alignas(64) static constexpr float kZeros[kTiles.widest_panel * kLanes] = {};
  PanelProduct product = given;
  if (!product.start) product.start = kZeros;
  if (product.columns <= kLanes) return multiply_panel<Type, 1>(product);
  if (product.columns <= 2 * kLanes) return multiply_panel<Type, 2>(product);
  if (product.columns <= 3 * kLanes) return multiply_panel<Type, 3>(product);
  multiply_panel<Type, kTiles.widest_panel>(product);
}

}  // namespace
}  // namespace pn::cpu
