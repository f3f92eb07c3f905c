// The matrix product behind Conv, MatMul and Attention. A tile of sums stays in registers while each step broadcasts
// one word of each row against the panel's vectors.
#pragma once

#include "cpu/kernels/finish.h"

namespace pn::cpu {
namespace {

constexpr Tiles kTiles = kLanes == 16 ? kWideTiles : kNarrowTiles<kLanes>;

// AVX2's own product of bytes saturates. Its product of 16-bit numbers is exact, and still does twice the work of
// FP32's.
#if defined(__AVX2__) && !defined(__AVXVNNI__) && !defined(__AVX512F__)
constexpr bool kSpreadsBytes = true;
#else
constexpr bool kSpreadsBytes = false;
#endif

// In assembly because GCC copies the sums between registers around these instructions' intrinsics.
template <Arithmetic Type>
PN_INLINE void accumulate(Floats& sum, Floats row, Floats weights) {
  if constexpr (Type == Arithmetic::F32) {
    sum += row * weights;
  } else if constexpr (Type == Arithmetic::BF16) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(row), "v"(weights));
  } else if constexpr (kSpreadsBytes) {
    Floats pairs;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(pairs) : "x"(row), "x"(weights));
  } else if constexpr (kLanes == 16) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(row), "v"(weights));
  } else {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(row), "x"(weights));
  }
}

/// The even or the odd bytes, as 16-bit numbers.
PN_INLINE Floats signed_bytes(Floats bytes, bool odd) {
  using Halves = int16_t __attribute__((vector_size(kLanes * 4)));
  return Floats((odd ? Halves(bytes) : Halves(bytes) << 8) >> 8);
}

/// `upcoming` advances by one cache line a step.
template <Arithmetic Type, int Vectors, int Rows>
void multiply_tile(const PanelProduct& product, int64_t first_row, float* out, int64_t out_stride,
                   const std::byte* upcoming) {
  Floats sums[Rows][Vectors];
  constexpr int64_t kSpread = Type == Arithmetic::Int8 && kSpreadsBytes ? 2 : 1;
  const std::byte* rows[Rows];
  PN_UNROLL for (int r = 0; r < Rows; ++r) {
    rows[r] = product.source + kSpread * product.row_offsets[first_row + r];
    asm("" : "+r"(rows[r]));  // Keeps each row's address whole, so that a step needs no address arithmetic.
  }
  const float* start = product.start + first_row * product.start_stride;
  PN_UNROLL for (int r = 0; r < Rows; ++r, start += product.start_stride) {
    PN_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = load(start + v * kLanes);
  }
  const std::byte* panel = product.panel;
  const int32_t* step = product.depth_offsets;
  const int32_t* const end = step + product.depth;
  do {
    const int64_t offset = kSpread * *step;
    if (Rows <= 8) __builtin_prefetch(upcoming, 0, 2);
    PN_UNROLL for (int64_t half = 0; half < kSpread; ++half) {
      Floats weights[Vectors];
      PN_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = load(panel + v * sizeof(Floats));
        if constexpr (kSpread == 2) weights[v] = signed_bytes(weights[v], half);
      }
      PN_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats row = splat(load<float>(rows[r] + offset + 4 * half));
        PN_UNROLL for (int v = 0; v < Vectors; ++v) accumulate<Type>(sums[r][v], row, weights[v]);
      }
      if constexpr (kSpread == 2)
        asm volatile("" ::: "memory");  // Loads the weights again: no register is free for them.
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

template <bool ForWriting>
PN_INLINE void fetch_rows(const std::byte* row, int64_t rows, int64_t bytes, int64_t stride) {
  if (stride <= bytes || stride <= 64) {
    bytes = rows * stride;
    rows = 1;
  }
  for (; rows > 0; --rows, row += stride) {
    for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(row + at, ForWriting, ForWriting ? 3 : 2);
  }
}

template <bool ForWriting>
PN_INLINE void fetch_ahead(const Matrix& matrix, int64_t row, int64_t rows, int64_t columns) {
  constexpr int64_t kRowsAhead = 24;
  const int64_t size = width_of(matrix.encoding.storage);
  fetch_rows<ForWriting>(address(matrix, row + kRowsAhead), rows, columns * size, matrix.row_stride * size);
}

/// Spreads a region's cache misses over the tiles of a product.
class Fetcher {
 public:
  Fetcher(const Region& region, int64_t tiles) : region_(region) {
    if (region.rows > 0) share_ = region.rows * (region.row_bytes + 63) / 64 / tiles + 1;
  }

  PN_INLINE void fetch_share() {
    for (int64_t left = share_; left > 0 && region_.rows > 0; --left) {
      __builtin_prefetch(region_.data + at_, 0, 2);
      if ((at_ += 64) < region_.row_bytes) continue;
      at_ = 0;
      region_.data += region_.row_stride;
      --region_.rows;
    }
  }

 private:
  Region region_;
  int64_t share_ = 0, at_ = 0;
};

template <Arithmetic Type, int Vectors>
void multiply_panel(const PanelProduct& product) {
  constexpr int64_t kRows = kTiles.rows[Vectors];
  constexpr int64_t kWidth = Vectors * kLanes;
  constexpr int64_t kBatchRows = kRows * (48 / (kRows * Vectors));  // Finishing few sums at a time would be slow.
  alignas(64) float batch[kBatchRows * kWidth];
  const Finish* const finish = product.finish;
  const bool in_place = !finish || (finish->activation == Activation::None && !finish->residual.data &&
                                    product.columns == kWidth && finish->out.encoding.storage == Storage::F32);
  float* const sums = finish ? static_cast<float*>(finish->out.data) : product.sums;
  const int64_t sums_stride = finish ? finish->out.row_stride : product.sums_stride;
  Finish rest = in_place ? Finish{} : *finish;
  const FinishLoop finish_batch = finish_loop(rest);
  Fetcher next_source(product.next_source, (product.rows + kRows - 1) / kRows);
  for (int64_t row = 0, waiting = 0, fetched = 0; row < product.rows; fetched += product.depth * kLanes * 4) {
    const int64_t left = product.rows - row;
    const int64_t rows = left >= 2 * kRows ? kRows : left > kRows ? (left + 1) / 2 : left;  // A short tile is slow.
    next_source.fetch_share();
    if (finish && product.fetches_outputs) {
      fetch_ahead<true>(finish->out, row, rows, product.columns);
      if (finish->residual.data) fetch_ahead<false>(finish->residual, row, rows, product.columns);
    }
    const std::byte* upcoming = fetched < product.upcoming_bytes ? product.upcoming + fetched : product.panel;
    tile_loop<Type, Vectors>(rows)(product, row, in_place ? sums + row * sums_stride : batch + waiting * kWidth,
                                   in_place ? sums_stride : kWidth, upcoming);
    row += rows;
    waiting += rows;
    if (in_place || (waiting + kRows <= kBatchRows && row < product.rows)) continue;
    finish_batch(rest, batch, kWidth, waiting, product.columns);
    rest.out.data = address(rest.out, waiting);
    if (rest.residual.data) rest.residual.data = address(rest.residual, waiting);
    waiting = 0;
  }
}

template <Arithmetic Type>
void multiply(const PanelProduct& given) {
  alignas(64) static constexpr float kZeros[kTiles.widest_panel * kLanes] = {};
  PanelProduct product = given;
  if (!product.start) product.start = kZeros;
  if (product.columns <= kLanes) return multiply_panel<Type, 1>(product);
  if constexpr (Type != Arithmetic::Int8 || !kSpreadsBytes) {
    if (product.columns > 3 * kLanes) return multiply_panel<Type, kTiles.widest_panel>(product);
    if (product.columns > 2 * kLanes) return multiply_panel<Type, 3>(product);
  }
  multiply_panel<Type, 2>(product);
}

}  // namespace
}  // namespace pn::cpu
