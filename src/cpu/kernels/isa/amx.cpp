#include "cpu/kernels/matrix_tiles.h"
#include "cpu/kernels/multiply.h"

namespace pn::cpu {
namespace {

/// Holds the tile registers, each of 16 rows of 64 bytes. Other libraries on this thread may shape them otherwise.
template <Arithmetic Type>
struct AmxUnit {
  AmxUnit() {
    alignas(64) static constexpr struct {
      uint8_t palette = 1, unused[15]{};
      uint16_t row_bytes[16]{64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16]{16, 16, 16, 16, 16, 16, 16, 16};
    } kShapes;
    asm volatile("ldtilecfg %0" ::"m"(kShapes));
  }
  ~AmxUnit() { asm volatile("tilerelease"); }
  AmxUnit(const AmxUnit&) = delete;
  AmxUnit& operator=(const AmxUnit&) = delete;

  template <int Tile>
  PN_INLINE static void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  PN_INLINE static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Sums, int Rows, int Weights>
  PN_INLINE static void multiply() {
    if constexpr (Type == Arithmetic::BF16) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Rows), "i"(Weights));
    } else {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Rows), "i"(Weights));
    }
  }
};

/// Does for a block of sums what multiply_panel does for its batch.
void deliver(const PanelProduct& product, int64_t row, int64_t column, float* sums) {
  const int64_t rows = smaller(kTileBlock, product.rows - row);
  const int64_t columns = smaller(kTileBlock, product.columns - column);
  for (int64_t at = 0; at < columns && (product.scales || !product.finish); at += kLanes) {
    for (int64_t r = 0; r < rows; ++r) {
      float* const from = sums + r * kTileBlock + at;
      Floats sum = load(from);
      if (product.scales)
        sum = to_floats(Ints(sum)) * load(product.scales + column + at) + load(product.bias + column + at);
      store(product.finish ? from : product.sums + (row + r) * product.sums_stride + column + at, sum);
    }
  }
  if (!product.finish) return;
  Finish finish = *product.finish;
  finish.out.data = address(finish.out, row, column);
  if (finish.residual.data) finish.residual.data = address(finish.residual, row, column);
  finish_rows(finish, sums, kTileBlock, rows, columns);
}

template <Arithmetic Type>
void multiply_on_tiles(const PanelProduct& given) {
  const PanelProduct product = with_start(given);
  TileProduct<AmxUnit<Type>> tiles(product);
  if (!tiles.suits()) return multiply<Type>(product);
  const AmxUnit<Type> unit;
  alignas(64) float sums[kTileBlock * kTileBlock];
  const int64_t blocks =
      (product.rows + kTileBlock - 1) / kTileBlock * ((product.columns + kTileBlock - 1) / kTileBlock);
  Fetcher next_source(product.next_source, blocks);
  // With few blocks, fetching all the next weights would only stall.
  Fetcher next_weights({product.upcoming, 1, smaller(product.upcoming_bytes, blocks * 4096)}, blocks);
  for (int64_t column = 0; column < product.columns; column += kTileBlock) {
    for (int64_t row = 0; row < product.rows; row += kTileBlock) {
      tiles.multiply(row, column, sums);
      next_source.fetch_shares(1);
      next_weights.fetch_shares(1);
      deliver(product, row, column, sums);
    }
  }
}

}  // namespace

Multiply amx_multiply(Arithmetic type) {
  return type == Arithmetic::BF16 ? multiply_on_tiles<Arithmetic::BF16> : multiply_on_tiles<Arithmetic::Int8>;
}

}  // namespace pn::cpu
