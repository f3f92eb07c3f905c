// The AMX product on a model of the tile instructions, written from their description in Intel's manual.
#include "cpu/kernels/matrix_tiles.h"

#include <bit>

#include "cpu/harness.h"

namespace pn::test {
namespace {

using cpu::Arithmetic;

/// Adds the products of the numbers in two words to a sum, which is an int32 or a float.
uint32_t dot_words(Arithmetic type, uint32_t sum, uint32_t row, uint32_t weights) {
  if (type == Arithmetic::BF16) {
    const auto real = [](uint32_t bits) { return std::bit_cast<float>(bits); };
    return std::bit_cast<uint32_t>(real(sum) + real(row << 16) * real(weights << 16) +
                                   real(row & 0xffff0000) * real(weights & 0xffff0000));
  }
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(row >> shift) * int8_t(weights >> shift);
  return sum;
}

template <Arithmetic Type>
struct ModelUnit {
  static inline uint32_t tiles[8][16][16];

  template <int Tile>
  static void load(const void* from, int64_t stride) {
    for (int r = 0; r < 16; ++r) std::memcpy(tiles[Tile][r], static_cast<const char*>(from) + r * stride, 64);
  }
  template <int Tile>
  static void store(void* to, int64_t stride) {
    for (int r = 0; r < 16; ++r) std::memcpy(static_cast<char*>(to) + r * stride, tiles[Tile][r], 64);
  }
  template <int Sums, int Rows, int Weights>
  static void multiply() {
    for (int r = 0; r < 16; ++r) {
      for (int k = 0; k < 16; ++k) {
        for (int c = 0; c < 16; ++c) {
          tiles[Sums][r][c] = dot_words(Type, tiles[Sums][r][c], tiles[Rows][r][k], tiles[Weights][k][c]);
        }
      }
    }
  }
};

/// Random words that end at a fence. As BF16 or FP32 they are small whole numbers, whose sums are exact in any order.
class FencedWords {
 public:
  FencedWords(int64_t count, Arithmetic type, Random& random) : memory_(round_up(count, 2) * 4) {
    words_ = static_cast<uint32_t*>(memory_.binding().data) + count % 2;
    const auto small = [&] { return std::bit_cast<uint32_t>(static_cast<float>(random.integer(-9, 9))); };
    for (int64_t i = 0; i < count; ++i) {
      words_[i] = type == Arithmetic::Int8 ? random.integer(0, UINT32_MAX)
                                           : small() | (type == Arithmetic::BF16 ? small() >> 16 : 0);
    }
  }
  uint32_t operator[](int64_t i) const { return words_[i]; }
  template <class Element>
  [[nodiscard]] const Element* as() const {
    return reinterpret_cast<const Element*>(words_);
  }

 private:
  FencedMemory memory_;
  uint32_t* words_;
};

/// `count` offsets that advance by `stride` bytes, with a gap after each `run` of them.
std::vector<int32_t> offsets_in_runs(int64_t count, int64_t stride, int64_t run) {
  std::vector<int32_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = static_cast<int32_t>((i + i / run * 2) * stride);
  return offsets;
}

template <Arithmetic Type>
void expect_exact_sums(Random& random) {
  const int64_t rows = random.integer(1, 70), depth = random.integer(1, 150), columns = random.integer(1, 64);
  const int64_t width = round_up(columns, 16), start_stride = random.chance(0.5) ? width : 0;
  const std::vector<int32_t> row_offsets = offsets_in_runs(rows, 4 * random.integer(1, 40), random.integer(7, 60));
  const std::vector<int32_t> depth_offsets = offsets_in_runs(depth, 4, random.integer(3, 99));
  const FencedWords source((row_offsets.back() + depth_offsets.back()) / 4 + 1, Type, random);
  const FencedWords panel(depth * width, Type, random);
  const FencedWords start((rows - 1) * start_stride + width, Type == Arithmetic::Int8 ? Type : Arithmetic::F32, random);
  const cpu::PanelProduct product{
      source.as<std::byte>(), row_offsets.data(), depth_offsets.data(), rows, depth, columns,
      panel.as<std::byte>(),  start.as<float>(),  start_stride};
  cpu::TileProduct<ModelUnit<Type>> tiles(product);
  std::array<float, size_t{32} * 32> sums{};
  for (int64_t c = 0; c < columns; c += 32) {
    for (int64_t r = 0; r < rows; r += 32) {
      tiles.multiply(r, c, sums.data());
      for (int64_t row = r; row < std::min(r + 32, rows); ++row) {
        for (int64_t column = c; column < std::min(c + 32, columns); ++column) {
          uint32_t sum = start[row * start_stride + column];
          for (int64_t k = 0; k < depth; ++k) {
            sum = dot_words(Type, sum, source[(row_offsets[row] + depth_offsets[k]) / 4], panel[k * width + column]);
          }
          ASSERT_EQ(std::bit_cast<uint32_t>(sums[(row - r) * 32 + column - c]), sum)
              << row << ", " << column << " of " << rows << " by " << depth << " by " << columns;
        }
      }
    }
  }
}

TEST(CpuMatrixTiles, GiveExactSumsForAnyRowsStepsAndColumns) {
  Random random(1);
  for (int round = 0; round < 60; ++round) {
    expect_exact_sums<Arithmetic::Int8>(random);
    expect_exact_sums<Arithmetic::BF16>(random);
  }
}

}  // namespace
}  // namespace pn::test
