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

/// The sums of some rows, in registers.
template <int Vectors, int Rows>
struct Tile {
  Floats sums[Rows][Vectors];
  const std::byte* rows[Rows];

  /// Calls visit(sum, row, offset in the row).
  template <class Visit>
  PN_INLINE void for_sums(const Visit& visit) {
    PN_UNROLL for (int r = 0; r < Rows; ++r) {
      PN_UNROLL for (int v = 0; v < Vectors; ++v) visit(sums[r][v], r, v * kLanes);
    }
  }
};

/// For the types that one instruction multiplies and adds.
template <Arithmetic Type, int Vectors>
struct PlainTiles {
  static constexpr Arithmetic kType = Type;
  static constexpr int kVectors = Vectors;
  static constexpr int kRows = kTiles.rows[Vectors];

  /// `upcoming` advances by one vector a step.
  template <int Rows>
  PN_INLINE static void add_steps(Tile<Vectors, Rows>& tile, const PanelProduct& product, const std::byte* upcoming) {
    const std::byte* panel = product.panel;
    const int32_t* step = product.depth_offsets;
    const int32_t* const end = step + product.depth;
    do {
      const int64_t offset = *step;
      if (Rows <= 8) __builtin_prefetch(upcoming, 0, 2);
      Floats weights[Vectors];
      PN_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(panel + v * sizeof(Floats));
      PN_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats row = splat(load<float>(tile.rows[r] + offset));
        PN_UNROLL for (int v = 0; v < Vectors; ++v) accumulate<Type>(tile.sums[r][v], row, weights[v]);
      }
      panel += Vectors * sizeof(Floats);
      upcoming += sizeof(Floats);
    } while (++step != end);
  }
};

/// Tiles that follow each other, and where their sums go.
struct TileRun {
  int64_t first_row, tiles;
  float* out;
  int64_t out_stride;
  bool clamps;  // As the product's Finish says.
};

template <class Family, int Rows>
void multiply_tiles(const PanelProduct& product, const TileRun& run) {
  const int32_t* row_offsets = product.row_offsets + run.first_row;
  const float* start = product.start + run.first_row * product.start_stride;
  int64_t fetched = run.first_row / Family::kRows * product.depth * kLanes * 4;
  float* out = run.out;
  for (int64_t left = run.tiles; left > 0; --left, row_offsets += Rows, fetched += product.depth * kLanes * 4) {
    Tile<Family::kVectors, Rows> tile;
    PN_UNROLL for (int r = 0; r < Rows; ++r, start += product.start_stride) {
      tile.rows[r] = product.source + row_offsets[r];
      asm("" : "+r"(tile.rows[r]), "+r"(start));  // Whole addresses, so that a step needs no address arithmetic.
      PN_UNROLL for (int v = 0; v < Family::kVectors; ++v) tile.sums[r][v] = load(start + v * kLanes);
    }
    Family::add_steps(tile, product, fetched < product.upcoming_bytes ? product.upcoming + fetched : product.panel);
    if (Family::kType == Arithmetic::Int8 && product.scales) {
      tile.for_sums([&](Floats& sum, int, int at) PN_LAMBDA {
        sum = to_floats(Ints(sum)) * load(product.scales + at) + load(product.bias + at);
      });
    }
    if (run.clamps) {
      tile.for_sums([&](Floats& sum, int, int)
                        PN_LAMBDA { sum = clamp(sum, product.finish->low, product.finish->high); });
    }
    const int64_t out_stride = run.out_stride;
    PN_UNROLL for (int r = 0; r < Rows; ++r, out += out_stride) {
      asm("" : "+r"(out));
      PN_UNROLL for (int v = 0; v < Family::kVectors; ++v) store(out + v * kLanes, tile.sums[r][v]);
    }
  }
}

template <class Family, int Rows = Family::kRows>
PN_INLINE auto tile_loop(int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tile_loop<Family, Rows - 1>(rows);
  }
  return &multiply_tiles<Family, Rows>;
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

  PN_INLINE void fetch_shares(int64_t tiles) {
    for (int64_t left = tiles * share_; left > 0 && region_.rows > 0; --left) {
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

/// A short tile is slow, so the last two share what is left.
template <class Family>
PN_INLINE int64_t tile_height(int64_t rows_left) {
  return rows_left >= 2 * Family::kRows ? Family::kRows : rows_left > Family::kRows ? (rows_left + 1) / 2 : rows_left;
}

/// For sums that are the output, with nothing to fetch meanwhile.
template <class Family>
PN_INLINE void multiply_in_place(const PanelProduct& product, float* sums, int64_t stride, bool clamps) {
  for (int64_t row = 0; row < product.rows;) {
    const int64_t left = product.rows - row;
    const int64_t height = tile_height<Family>(left);
    const int64_t tiles = left % Family::kRows == 0   ? left / Family::kRows
                          : left >= 2 * Family::kRows ? left / Family::kRows - 1
                                                      : 1;
    tile_loop<Family>(height)(product, {row, tiles, sums + row * stride, stride, clamps});
    row += tiles * height;
  }
}

template <class Family>
void multiply_panel(const PanelProduct& product) {
  constexpr int64_t kRows = Family::kRows;
  constexpr int64_t kWidth = Family::kVectors * kLanes;
  constexpr int64_t kBatchRows =
      kRows * (48 / (kRows * Family::kVectors));  // Finishing few sums at a time would be slow.
  alignas(64) float batch[kBatchRows * kWidth];
  const Finish* const finish = product.finish;
  const bool clamps = finish && finish->activation == Activation::Clamp;
  const bool in_place = !finish || ((clamps || finish->activation == Activation::None) && only_activates(*finish) &&
                                    product.columns == kWidth);
  float* const sums = finish ? static_cast<float*>(finish->out.data) : product.sums;
  const int64_t sums_stride = finish ? finish->out.row_stride : product.sums_stride;
  if (in_place && product.next_source.rows == 0 && !product.fetches_outputs) {
    return multiply_in_place<Family>(product, sums, sums_stride, clamps);
  }
  Finish rest = in_place ? Finish{} : *finish;
  const FinishLoop finish_batch = finish_loop(rest);
  // Deep tiles go one at a time, so that fetches are spread evenly.
  const int64_t most_tiles = product.depth > 64 ? 1 : kBatchRows / kRows;
  Fetcher next_source(product.next_source, (product.rows + kRows - 1) / kRows);
  for (int64_t row = 0, waiting = 0; row < product.rows;) {
    const int64_t left = product.rows - row;
    const int64_t height = tile_height<Family>(left);
    const int64_t tiles =
        left >= 2 * kRows ? smaller(smaller(left / kRows - 1, most_tiles), (kBatchRows - waiting) / kRows) : 1;
    const int64_t rows = tiles * height;
    next_source.fetch_shares(tiles);
    if (finish && product.fetches_outputs) {
      fetch_ahead<true>(finish->out, row, rows, product.columns);
      if (finish->residual.data) fetch_ahead<false>(finish->residual, row, rows, product.columns);
    }
    tile_loop<Family>(height)(product, in_place ? TileRun{row, tiles, sums + row * sums_stride, sums_stride, clamps}
                                                : TileRun{row, tiles, batch + waiting * kWidth, kWidth, false});
    row += rows;
    if (in_place) continue;
    waiting += rows;
    if (waiting + kRows <= kBatchRows && row < product.rows) continue;
    finish_batch(rest, batch, kWidth, waiting, product.columns);
    rest.out.data = address(rest.out, waiting);
    if (rest.residual.data) rest.residual.data = address(rest.residual, waiting);
    waiting = 0;
  }
}

PN_INLINE PanelProduct with_start(PanelProduct product) {
  alignas(64) static constexpr float kZeros[kTiles.widest_panel * kLanes] = {};
  if (!product.start) product.start = kZeros;
  return product;
}

template <Arithmetic Type>
void multiply(const PanelProduct& given) {
  const PanelProduct product = with_start(given);
  if (product.columns <= kLanes) return multiply_panel<PlainTiles<Type, 1>>(product);
  if (product.columns <= 2 * kLanes) return multiply_panel<PlainTiles<Type, 2>>(product);
  if (product.columns <= 3 * kLanes) return multiply_panel<PlainTiles<Type, 3>>(product);
  multiply_panel<PlainTiles<Type, kTiles.widest_panel>>(product);
}

}  // namespace
}  // namespace pn::cpu
