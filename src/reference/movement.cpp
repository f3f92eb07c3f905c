// The primitives that only move elements, by a pattern known in advance.
#include "base/pieces.h"
#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

template <size_t kSize>
void copy_elements(std::byte* target, Walk to, const std::byte* source, Walk from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(target + to.next() * kSize, source + from.next() * kSize, kSize);
}

/// Copies `count` elements, from where one walk leads to where the other does.
void copy_walked(Tensor& target, const Walk& to, const Tensor& source, const Walk& from, int64_t count) {
  const int size = size_of(source.type());
  const auto copy = size == 1   ? copy_elements<1>
                    : size == 2 ? copy_elements<2>
                    : size == 4 ? copy_elements<4>
                                : copy_elements<8>;
  copy(target.data(), to, source.data(), from, count);
}

/// result[i] = source[offset + dot(i, strides)]
Tensor read_strided(const Tensor& source, const Shape& shape, const Shape& strides, int64_t offset = 0) {
  Tensor result(source.type(), shape);
  copy_walked(result, Walk({result.count()}, {1}), source, Walk(shape, strides, offset), result.count());
  return result;
}

/// Writes `part` into `whole`, with its first element at `offset`.
void place_part(Tensor& whole, const Tensor& part, int64_t offset) {
  copy_walked(whole, Walk(part.shape(), dense_strides(whole.shape()), offset), part.converted(whole.type()),
              Walk({part.count()}, {1}), part.count());
}

/// In tiles that stay in the cache: the weights of every linear layer come this way.
template <class Element>
Tensor transposed_matrix(const Tensor& x) {
  constexpr int64_t kTile = 64 / sizeof(Element);
  const int64_t rows = x.shape()[0];
  const int64_t columns = x.shape()[1];
  Tensor result(x.type(), {columns, rows});
  const Element* source = x.as<Element>().data();
  Element* target = result.as<Element>().data();
  const auto move_tiles = [&](int64_t first, int64_t end) {
    for (int64_t top = first * kTile; top < end * kTile; top += kTile) {
      const int64_t bottom = std::min(top + kTile, rows);
      for (int64_t column = 0; column < columns; ++column) {
        for (int64_t row = top; row < bottom; ++row) target[column * rows + row] = source[row * columns + column];
      }
    }
  };
  for_pieces(ceil_div(rows, kTile), move_tiles, kTile * columns / 16);
  return result;
}

}  // namespace

Tensor transposed(const Tensor& x, const Shape& order) {
  if (std::ranges::is_sorted(order)) return x;
  if (order.size() == 2 && size_of(x.type()) == 4) return transposed_matrix<uint32_t>(x);
  if (order.size() == 2 && size_of(x.type()) == 2) return transposed_matrix<uint16_t>(x);
  const Shape dense = dense_strides(x.shape());
  Shape shape;
  Shape strides;
  for (const int64_t axis : order) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(dense[axis]);
  }
  return read_strided(x, shape, strides);
}

Tensor compute(const op::Reshape& /*reshape*/, const Tensors& in, const Result& out) {
  return in[0].reshaped(out.shape);
}

Tensor compute(const op::Transpose& transpose, const Tensors& in, const Result& /*out*/) {
  return transposed(in[0], transpose.order);
}

Tensor compute(const op::Slice& slice, const Tensors& in, const Result& out) {
  Shape strides = dense_strides(in[0].shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    offset += slice.starts[axis].number() * strides[axis];
    strides[axis] *= out.shape[axis] > 1 ? slice.steps[axis] : 0;
  }
  return read_strided(in[0], out.shape, strides, offset);
}

Tensor compute(const op::Broadcast& /*broadcast*/, const Tensors& in, const Result& out) {
  return read_strided(in[0], out.shape, broadcast_strides(in[0].shape(), out.shape.size()));
}

Tensor compute(const op::Concat& concat, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const int64_t stride = dense_strides(out.shape)[concat.axis];
  int64_t start = 0;
  for (const Tensor& part : in) {
    place_part(result, part, start * stride);
    start += part.shape()[concat.axis];
  }
  return result;
}

Tensor compute(const op::Pad& pad, const Tensors& in, const Result& out) {
  Tensor result = Tensor::filled(out.type, out.shape, pad.value);
  const Shape strides = dense_strides(out.shape);
  int64_t offset = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) offset += pad.before[axis].number() * strides[axis];
  place_part(result, in[0], offset);
  return result;
}

Tensor compute(const op::Upsample& upsample, const Tensors& in, const Result& out) {
  const Shape dense = dense_strides(in[0].shape());
  Shape shape;
  Shape strides;
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    shape.insert(shape.end(), {in[0].shape()[axis], upsample.factors[axis]});
    strides.insert(strides.end(), {dense[axis], 0});
  }
  return read_strided(in[0], shape, strides).reshaped(out.shape);
}

Tensor compute(const op::Count& count, const Tensors& /*in*/, const Result& out) {
  Tensor result(out.type, out.shape);
  for (int64_t i = 0; i < result.count(); ++i) result.set_integer(i, (count.first + count.step * i).number());
  return result;
}

}  // namespace pn::reference
