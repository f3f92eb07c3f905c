// The Int8 tile for AVX2 without VNNI, over a panel whose steps are in groups: see step_groups.h.
#pragma once

#include "cpu/kernels/multiply.h"
#include "cpu/kernels/step_groups.h"

namespace pn::cpu {
namespace {

/// Takes a product whose depth offsets are in the panel's order.
template <int Vectors>
struct GroupedTiles {
  static constexpr Arithmetic kType = Arithmetic::Int8;
  static constexpr int kVectors = Vectors;
  static constexpr int kRows = kGroupedTiles.rows[Vectors];

  template <int Rows>
  PN_INLINE static void add_steps(Tile<Vectors, Rows>& tile, const PanelProduct& product, const std::byte* upcoming) {
    const auto groups = load<StepGroups>(product.panel);
    const std::byte* panel = product.panel + group_header_bytes(product.depth);
    const int32_t* step = product.depth_offsets;
    const int64_t ahead = upcoming - panel;
    add_groups<4>(tile, step, groups.in_fours, panel, ahead);
    add_groups<2>(tile, step, groups.in_twos, panel, ahead);
    add_groups<1>(tile, step, groups.alone, panel, ahead);
    add_widened<false>(tile, step, groups.widened, panel);
    add_widened<true>(tile, step, groups.widened, panel);
  }

 private:
  // In assembly, to keep this order and the sums in their registers.
  PN_INLINE static void add_pairs(Floats& sum, Floats pairs, Floats factors) {
    asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "+x"(pairs) : "x"(factors));
  }

  template <int Size, int Rows>
  PN_INLINE static void add_groups(Tile<Vectors, Rows>& tile, const int32_t*& step, int64_t steps,
                                   const std::byte*& panel, int64_t ahead) {
    const auto ones = Floats(_mm256_set1_epi16(1));
    for (const int32_t* const end = step + steps; step != end; step += Size, panel += Size * Vectors * sizeof(Floats)) {
      PN_UNROLL for (int at = 0; at < Size * Vectors * 32; at += 64) __builtin_prefetch(panel + ahead + at, 0, 2);
      int64_t offsets[Size];
      PN_UNROLL for (int i = 0; i < Size; ++i) offsets[i] = step[i];
      const auto* weights = reinterpret_cast<const Floats*>(panel);
      PN_UNROLL for (int r = 0; r < Rows; ++r) {
        Floats pairs[Vectors];
        PN_UNROLL for (int i = 0; i < Size; ++i) {
          const Floats row = splat(load<float>(tile.rows[r] + offsets[i]));
          PN_UNROLL for (int v = 0; v < Vectors; ++v) {
            Floats more;
            asm volatile("vpmaddubsw %2, %1, %0" : "=x"(more) : "x"(row), "m"(weights[i * Vectors + v]));
            if (i == 0) pairs[v] = more;
            if (i > 0) asm volatile("vpaddw %1, %0, %0" : "+x"(pairs[v]) : "x"(more));
          }
        }
        PN_UNROLL for (int v = 0; v < Vectors; ++v) add_pairs(tile.sums[r][v], pairs[v], ones);
      }
    }
  }

  /// Multiplies the even or the odd bytes as 16-bit numbers, which is exact for any weights.
  template <bool Odd, int Rows>
  PN_INLINE static void add_widened(Tile<Vectors, Rows>& tile, const int32_t* step, int64_t steps,
                                    const std::byte* panel) {
    using Signed = int16_t __attribute__((vector_size(32)));
    using Unsigned = uint16_t __attribute__((vector_size(32)));
    for (const int32_t* const end = step + steps; step != end; ++step, panel += Vectors * sizeof(Floats)) {
      Floats weights[Vectors];
      PN_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = Floats(load<Signed>(panel + v * sizeof(Floats)) << (Odd ? 0 : 8) >> 8);
      }
      PN_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto bytes = Unsigned(splat(load<float>(tile.rows[r] + *step)));
        const auto row = Floats(Odd ? bytes >> 8 : bytes & 0xff);
        PN_UNROLL for (int v = 0; v < Vectors; ++v) {
          Floats pairs;
          asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                       : "+x"(tile.sums[r][v]), "=&x"(pairs)
                       : "x"(row), "x"(weights[v]));
        }
      }
    }
  }
};

/// For panels of at most two vectors.
void multiply_groups(const PanelProduct& given) {
  int32_t offsets[StepGroups::kMostSteps];
  const std::byte* order = given.panel + sizeof(StepGroups);
  for (int64_t i = 0; i < given.depth; ++i) offsets[i] = given.depth_offsets[load<uint16_t>(order + 2 * i)];
  PanelProduct product = with_start(given);
  product.depth_offsets = offsets;
  product.columns <= kLanes ? multiply_panel<GroupedTiles<1>>(product) : multiply_panel<GroupedTiles<2>>(product);
}

}  // namespace
}  // namespace pn::cpu
