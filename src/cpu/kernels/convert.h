// Copies between matrices of any strides and storage types.
#pragma once

#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

/// False if a row is shorter than a piece. A row's last piece may overlap the one before it.
template <class Piece>
PN_INLINE bool copy_in_pieces(const Matrix& from, const Matrix& to, int64_t rows, int64_t bytes) {
  constexpr int64_t kSize = sizeof(Piece);
  if (bytes < kSize) return false;
  const int64_t from_stride = from.row_stride * width_of(to.encoding.storage);
  const int64_t to_stride = to.row_stride * width_of(to.encoding.storage);
  const std::byte* source = address(from, 0);
  for (std::byte* target = address(to, 0); rows > 0; --rows, source += from_stride, target += to_stride) {
    for (int64_t at = 0; at + kSize < bytes; at += kSize) store(target + at, load<Piece>(source + at));
    store(target + bytes - kSize, load<Piece>(source + bytes - kSize));
  }
  return true;
}

void copy_rows(const Matrix& from, const Matrix& to, int64_t rows, int64_t bytes) {
  using FourWords = uint32_t __attribute__((vector_size(16)));
  if (copy_in_pieces<Words>(from, to, rows, bytes)) return;
  if (copy_in_pieces<FourWords>(from, to, rows, bytes)) return;
  if (!copy_in_pieces<uint32_t>(from, to, rows, bytes)) copy_in_pieces<uint8_t>(from, to, rows, bytes);
}

void repeat_floats(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Floats repeated = splat(load<float>(address(from, row)));
    auto* target = reinterpret_cast<float*>(address(to, row));
    for_vectors(columns, [&](int64_t first, int64_t count) PN_LAMBDA { store(target + first, repeated, count); });
  }
}

/// For 4-byte elements in rows that would leave most of a vector empty.
void copy_thin(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  const int64_t from_stride = from.row_stride * 4;
  const int64_t to_stride = to.row_stride * 4;
  for (int64_t column = 0; column < columns; ++column) {
    const std::byte* source = address(from, 0, column);
    std::byte* target = address(to, 0, column);
    for (int64_t row = 0; row < rows; ++row)
      store(target + row * to_stride, load<uint32_t>(source + row * from_stride));
  }
}

template <class Reader, class Writer>
PN_INLINE void convert_rows(const Reader& reader, const Matrix& from, const Writer& writer, const Matrix& to,
                            int64_t rows, int64_t columns) {
  const std::byte* source = address(from, 0);
  std::byte* target = address(to, 0);
  const int64_t from_stride = from.row_stride * Reader::kWidth;
  const int64_t to_stride = to.row_stride * Writer::kWidth;
  for (int64_t row = 0; row < rows; ++row, source += from_stride, target += to_stride) {
    for_vectors(columns, [&](int64_t first, int64_t count) PN_LAMBDA {
      writer.write(target + first * Writer::kWidth, reader.read(source + first * Reader::kWidth, count), count);
    });
  }
}

/// Reads up to kLanes rows of up to kLanes columns, one vector for each row.
template <class Reader>
PN_INLINE void read_square(const Reader& reader, const std::byte* source, int64_t row_stride, int64_t column_stride,
                           int64_t rows, int64_t columns, Floats* square) {
  constexpr int64_t kWidth = Reader::kWidth;
  for (int64_t row = 0; row < rows; ++row, source += row_stride * kWidth) {
    if (column_stride == 1) {
      square[row] = reader.read(source, columns);
    } else if (column_stride == 0) {
      square[row] = splat(reader.read(source, 1)[0]);
    } else if (kWidth == 4 && column_stride == 2 && columns == kLanes) {
      const Floats low = load(source);
      const Floats high = load(source + sizeof low, kLanes - 1);
      PN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        square[row][lane] = lane < kLanes / 2 ? low[2 * lane % kLanes] : high[2 * lane % kLanes];
      }
    } else {
      std::byte picked[kLanes * kWidth];
      std::byte* to = kWidth == 4 ? reinterpret_cast<std::byte*>(square + row) : picked;
      for (int64_t i = 0; i < columns; ++i)
        __builtin_memcpy(to + i * kWidth, source + i * column_stride * kWidth, kWidth);
      if (kWidth != 4) square[row] = reader.read(picked, columns);
    }
  }
}

template <class Writer>
PN_INLINE void write_square(const Writer& writer, std::byte* target, int64_t row_stride, int64_t column_stride,
                            int64_t rows, int64_t columns, const Floats* square) {
  constexpr int64_t kWidth = Writer::kWidth;
  for (int64_t row = 0; row < rows; ++row, target += row_stride * kWidth) {
    if (column_stride == 1) {
      writer.write(target, square[row], columns);
      continue;
    }
    std::byte packed[kLanes * kWidth];
    writer.write(packed, square[row]);
    for (int64_t i = 0; i < columns; ++i)
      __builtin_memcpy(target + i * column_stride * kWidth, packed + i * kWidth, kWidth);
  }
}

void convert_by_squares(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  const bool turned = from.row_stride == 1 && from.column_stride != 1 && from.column_stride != 0 && rows > 1;
  Floats square[kLanes] = {};
  for (int64_t top = 0; top < rows; top += kLanes) {
    const int64_t height = smaller(kLanes, rows - top);
    for (int64_t left = 0; left < columns; left += kLanes) {
      const int64_t width = smaller(kLanes, columns - left);
      with_codec(from.encoding, [&](const auto& reader) PN_LAMBDA {
        read_square(reader, address(from, top, left), turned ? from.column_stride : from.row_stride,
                    turned ? 1 : from.column_stride, turned ? width : height, turned ? height : width, square);
      });
      if (turned) transpose(square);
      with_codec(to.encoding, [&](const auto& writer) PN_LAMBDA {
        write_square(writer, address(to, top, left), to.row_stride, to.column_stride, height, width, square);
      });
    }
  }
}

void convert(const Matrix& source, const Matrix& target, int64_t rows, int64_t columns) {
  Matrix from = source;
  Matrix to = target;
  if (rows > 1 && (columns == 1 || (to.row_stride == 1 && to.column_stride != 1))) {
    from = {from.data, from.column_stride, from.row_stride, from.encoding};
    to = {to.data, to.column_stride, to.row_stride, to.encoding};
    const int64_t old_rows = rows;
    rows = columns;
    columns = old_rows;
  }
  const bool plain = from.encoding.storage == Storage::F32 && to.encoding.storage == Storage::F32;
  if (plain && from.column_stride == 0 && to.column_stride == 1) return repeat_floats(from, to, rows, columns);
  if (plain && columns > 1 && columns <= 4 && rows > 4 && (from.column_stride != 1 || to.column_stride != 1)) {
    return copy_thin(from, to, rows, columns);
  }
  if (columns > 1 && (from.column_stride != 1 || to.column_stride != 1)) {
    return convert_by_squares(from, to, rows, columns);
  }
  if (from.row_stride == columns && to.row_stride == columns) {
    columns *= rows;
    rows = 1;
  }
  const Encoding& a = from.encoding;
  const Encoding& b = to.encoding;
  if (a.storage == b.storage && a.scale == b.scale && a.zero == b.zero) {
    copy_rows(from, to, rows, columns * width_of(a.storage));
  } else if (a.storage == Storage::F32) {
    with_codec(b, [&](const auto& writer)
                      PN_LAMBDA { convert_rows(Codec<Storage::F32>(a), from, writer, to, rows, columns); });
  } else if (b.storage == Storage::F32) {
    with_codec(a, [&](const auto& reader)
                      PN_LAMBDA { convert_rows(reader, from, Codec<Storage::F32>(b), to, rows, columns); });
  } else if (a.storage == Storage::U8 && b.storage == Storage::U8) {
    convert_rows(Codec<Storage::U8>(a), from, Codec<Storage::U8>(b), to, rows, columns);
  } else if (rows == 1 && columns > kLanes) {  // As a matrix, a long line fills its squares.
    const int64_t whole = columns / kLanes;
    convert_by_squares({from.data, kLanes, 1, a}, {to.data, kLanes, 1, b}, whole, kLanes);
    convert_by_squares({address(from, 0, whole * kLanes), 0, 1, a}, {address(to, 0, whole * kLanes), 0, 1, b}, 1,
                       columns % kLanes);
  } else {
    convert_by_squares(from, to, rows, columns);
  }
}

void interleave(Arithmetic arithmetic, const float* rows, int64_t depth, int64_t width, std::byte* panel) {
  for (int64_t step = 0; step < depth; ++step) {
    for (int64_t first = 0; first < width; first += kLanes, panel += sizeof(Words)) {
      Words words{};
      if (arithmetic == Arithmetic::F32) {
        words = load<Words>(rows + step * width + first);
      } else if (arithmetic == Arithmetic::BF16) {
        const float* pair = rows + 2 * step * width + first;
        words = bfloat_bits(load(pair)) >> 16 | (bfloat_bits(load(pair + width)) & 0xffff0000U);
      } else {
        PN_UNROLL for (int i = 0; i < 4; ++i) {
          words |= Words(__builtin_convertvector(load(rows + (4 * step + i) * width + first), Ints) & 0xff) << (8 * i);
        }
      }
      store(panel, words);
    }
  }
}

}  // namespace
}  // namespace pn::cpu
