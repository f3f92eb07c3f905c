// The matrix instructions.
#include <cstring>

#include "emulator/threads.h"
#include "graph/narrow_floats.h"

namespace emulator {
namespace {

/// 32 bytes of a row or column of an operand.
using Line = std::array<uint32_t, 8>;
using Numbers = std::array<float, 32>;

int depth_of(Element type) {
  return type == Element::Tf32 ? 8 : type == Element::F16 || type == Element::Bf16 ? 16 : 32;
}

template <class Stored, class Convert>
Numbers convert_line(const Line& line, const Convert& convert) {
  const auto stored = std::bit_cast<std::array<Stored, 32 / sizeof(Stored)>>(line);
  Numbers numbers;
  for (size_t i = 0; i < stored.size(); ++i) numbers[i] = convert(stored[i]);
  return numbers;
}

Numbers numbers_of(const Line& line, Element type) {
  switch (type) {
    case Element::F16:
      return convert_line<uint16_t>(line, [](uint16_t bits) { return pn::half_to_float(bits); });
    case Element::Bf16:
      return convert_line<uint16_t>(line, [](uint16_t bits) { return pn::bfloat_to_float(bits); });
    case Element::Tf32:
      return convert_line<uint32_t>(line, [](uint32_t bits) { return std::bit_cast<float>(bits & ~0x1fffU); });
    case Element::E4m3:
      return convert_line<uint8_t>(line, [](uint8_t bits) { return pn::fp8_to_float(bits, 3); });
    case Element::I8:
      return convert_line<int8_t>(line, [](int8_t number) { return number; });
    default:
      return convert_line<uint8_t>(line, [](uint8_t number) { return number; });
  }
}

Element weight_type(Element type) { return type == Element::U8 ? Element::I8 : type; }

/// A sum of 32 products of bytes is exact in a float.
void add_to(void* sums, int index, Element type, float amount) {
  if (type == Element::I8 || type == Element::U8) {
    static_cast<int*>(sums)[index] += static_cast<int>(amount);
  } else {
    static_cast<float*>(sums)[index] += amount;
  }
}

struct MmaOperands {
  Element type;
  void* sums;
  const unsigned* a;
  unsigned b0, b1;
};

void finish_mma(Warp& warp) {
  if (warp.live != 32) trap("a matrix instruction in an incomplete warp");
  const auto lane_of = [&](int lane) { return *static_cast<const MmaOperands*>(warp.operands[lane]); };
  std::array<Line, 16> rows;
  std::array<Line, 8> columns;
  for (int lane = 0; lane < 32; ++lane) {
    const MmaOperands mine = lane_of(lane);
    for (int i = 0; i < 4; ++i) rows[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = mine.a[i];
    columns[lane / 4][lane % 4] = mine.b0;
    columns[lane / 4][lane % 4 + 4] = mine.b1;
  }
  const Element type = lane_of(0).type;
  const int depth = depth_of(type);
  using Eight = float __attribute__((vector_size(32)));
  Eight b[32];
  for (int n = 0; n < 8; ++n) {
    const Numbers column = numbers_of(columns[n], weight_type(type));
    for (int k = 0; k < depth; ++k) b[k][n] = column[k];
  }
  for (int m = 0; m < 16; ++m) {
    const Numbers row = numbers_of(rows[m], type);
    Eight sums{};
    for (int k = 0; k < depth; ++k) sums += row[k] * b[k];
    for (int n = 0; n < 8; ++n) add_to(lane_of(m % 8 * 4 + n / 2).sums, m / 8 * 2 + n % 2, type, sums[n]);
  }
}

struct LoadOperands {
  unsigned* words;
  int count;
  bool transposed;
  const uint16_t* row;
};

void finish_load(Warp& warp) {
  if (warp.live != 32) trap("a matrix instruction in an incomplete warp");
  const auto lane_of = [&](int lane) -> const LoadOperands& {
    return *static_cast<LoadOperands*>(warp.operands[lane]);
  };
  for (int lane = 0; lane < 32; ++lane) {
    const LoadOperands& mine = lane_of(lane);
    for (int i = 0; i < mine.count; ++i) {
      const auto element = [&](int row, int column) -> unsigned {
        return mine.transposed ? lane_of(8 * i + column).row[row] : lane_of(8 * i + row).row[column];
      };
      mine.words[i] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

/// The swizzle is a function of the address.
const unsigned char* place_in(uint64_t descriptor, int row, int byte) {
  const uint32_t row_bytes = descriptor >> 56;
  const uint32_t address = (descriptor & 0xffff) * 16 + row / 8 * (descriptor >> 32 & 0xffffff) + row % 8 * row_bytes +
                           byte / row_bytes * (descriptor >> 16 & 0xffff) * 16 + byte % row_bytes;
  return place.shared + (address ^ (address >> 3 & (row_bytes - 16)));
}

Line line_at(uint64_t descriptor, int row) {
  Line line;
  for (int half = 0; half < 2; ++half) {
    const unsigned char* chunk = place_in(descriptor, row, 16 * half);
    require_shared(chunk, 16, 16);
    std::memcpy(&line[4 * half], chunk, 16);
  }
  return line;
}

Line column_at(uint64_t descriptor, int column) {
  std::array<uint16_t, 16> elements;
  for (int row = 0; row < 16; ++row) {
    const unsigned char* element = place_in(descriptor, row, 2 * column);
    require_shared(element, 2, 2);
    std::memcpy(&elements[row], element, 2);
  }
  return std::bit_cast<Line>(elements);
}

void finish_product(const Product& product) {
  const int lane = place.thread.x % 32;
  const int row = place.thread.x % 128 / 32 * 16 + lane / 4;
  const int depth = depth_of(product.type);
  const auto lines = product.held ? *product.held : std::array{line_at(product.a, row), line_at(product.a, row + 8)};
  const std::array rows{numbers_of(lines[0], product.type), numbers_of(lines[1], product.type)};
  if (!product.accumulate) std::memset(product.sums, 0, product.columns * 2);
  for (int i = 0; i < product.columns / 4; ++i) {
    const Numbers column =
        numbers_of((product.is_transposed ? column_at : line_at)(product.b, i / 2 * 8 + lane % 4 * 2 + i % 2),
                   weight_type(product.type));
    for (int half = 0; half < 2; ++half) {
      float sum = 0;
      for (int k = 0; k < depth; ++k) sum += rows[half][k] * column[k];
      add_to(product.sums, i / 2 * 4 + half * 2 + i % 2, product.type, sum);
    }
  }
}

}  // namespace

float half_to_float(unsigned short half) { return pn::half_to_float(half); }
unsigned short float_to_half(float value) { return pn::float_to_half(value); }

void load_matrices(unsigned* words, int count, bool transposed, const void* row) {
  require_shared(row, 16, 16);
  LoadOperands operands{words, count, transposed, static_cast<const uint16_t*>(row)};
  meet_in_warp(&operands, finish_load);
}

void mma(Element type, void* sums, const unsigned* a, unsigned b0, unsigned b1) {
  MmaOperands operands{type, sums, a, b0, b1};
  meet_in_warp(&operands, finish_mma);
}

void multiply_async(Element type, void* sums, int columns, unsigned long long a, unsigned long long b,
                    bool accumulate) {
  this_thread().products.work.push_back({type, sums, columns, a, b, accumulate});
}
void multiply_held(Element type, void* sums, int columns, const unsigned* a, unsigned long long b, bool accumulate,
                   bool is_transposed) {
  std::array<Line, 2> rows;
  for (int i = 0; i < 4; ++i) {
    const unsigned* quad = exchange(a[i]) + place.thread.x % 32 / 4 * 4;
    std::memcpy(&rows[i % 2][i / 2 * 4], quad, 16);
  }
  this_thread().products.work.push_back({type, sums, columns, 0, b, accumulate, rows, is_transposed});
}
void commit_products() { this_thread().products.commit(); }
void wait_for_products(int pending) { this_thread().products.wait(pending, finish_product); }

}  // namespace emulator
