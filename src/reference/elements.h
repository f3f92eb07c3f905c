// Ways of visiting a tensor's elements, whatever their type.
#pragma once

#include <algorithm>
#include <cmath>

#include "graph/ops.h"
#include "graph/tensor.h"

namespace pn::reference {

/// Counts through `shape` in row-major order, and follows offset + dot(index, strides).
class Walk {
 public:
  Walk(Shape shape, Shape strides, int64_t offset = 0, int64_t skipped = 0)
      : shape_(std::move(shape)), strides_(std::move(strides)), index_(shape_.size()), offset_(offset) {
    for (size_t axis = shape_.size(); skipped > 0 && axis-- > 0; skipped /= shape_[axis]) {
      index_[axis] = skipped % shape_[axis];
      offset_ += index_[axis] * strides_[axis];
    }
  }
  /// The present offset; then moves on.
  int64_t next() {
    const int64_t present = offset_;
    for (size_t axis = shape_.size(); axis-- > 0;) {
      offset_ += strides_[axis];
      if (++index_[axis] < shape_[axis]) break;
      offset_ -= strides_[axis] * shape_[axis];
      index_[axis] = 0;
    }
    return present;
  }

 private:
  Shape shape_, strides_, index_;
  int64_t offset_;
};

/// The strides that read a dense tensor of shape `from` as if it had `rank` axes and were broadcast.
inline Shape broadcast_strides(const Shape& from, size_t rank) {
  Shape strides = dense_strides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) strides[axis] *= from[axis] != 1;
  strides.insert(strides.begin(), rank - from.size(), 0);
  return strides;
}

/// A shape seen as [outer, length, inner] around one axis: outer * inner lines of `length` elements.
struct Lines {
  int64_t outer, length, inner;

  Lines(const Shape& shape, int64_t axis)
      : outer(element_count({shape.begin(), shape.begin() + axis})),
        length(shape[axis]),
        inner(element_count({shape.begin() + axis + 1, shape.end()})) {}
  [[nodiscard]] int64_t count() const { return outer * inner; }
  [[nodiscard]] int64_t at(int64_t line, int64_t position) const {
    return (line / inner * length + position) * inner + line % inner;
  }
};

/// Where each element of a sliding window lies, for 1 to 3 spatial axes.
class WindowPositions {
 public:
  WindowPositions(op::Window window, Shape kernel, const Shape& input, const Shape& output, bool transposed = false)
      : window_(std::move(window)),
        kernel_(std::move(kernel)),
        input_(input.begin() + 2, input.end()),
        output_(output.begin() + 2, output.end()),
        transposed_(transposed) {}

  /// The position in an input plane that kernel element `tap` meets for an output position, or -1 in the padding.
  [[nodiscard]] int64_t source(int64_t position, int64_t tap) const {
    int64_t result = 0;
    int64_t stride = 1;
    for (size_t axis = kernel_.size(); axis-- > 0; position /= output_[axis], tap /= kernel_[axis]) {
      const int64_t shift = tap % kernel_[axis] * window_.dilations[axis] - window_.pad_before[axis];
      int64_t at = position % output_[axis];
      if (transposed_ && (at - shift) % window_.strides[axis] != 0) return -1;
      at = transposed_ ? (at - shift) / window_.strides[axis] : at * window_.strides[axis] + shift;
      if (at < 0 || at >= input_[axis]) return -1;
      result += at * stride;
      stride *= input_[axis];
    }
    return result;
  }
  [[nodiscard]] int64_t taps() const { return element_count(kernel_); }
  [[nodiscard]] int64_t input_plane() const { return element_count(input_); }
  [[nodiscard]] int64_t output_plane() const { return element_count(output_); }

 private:
  op::Window window_;
  Shape kernel_, input_, output_;
  bool transposed_;
};

/// Calls `use` with a zero of the C++ type that holds every value of `type` exactly: double, int64_t or uint64_t.
template <class Use>
void with_number(DType type, const Use& use) {
  if (is_float(type)) return use(double{});
  type == DType::U64 ? use(uint64_t{}) : use(int64_t{});
}

template <class Number>
Number load(const Tensor& tensor, int64_t index) {
  if constexpr (std::is_integral_v<Number>) {
    return static_cast<Number>(tensor.integer(index));
  } else {
    if (tensor.type() == DType::F32) return reinterpret_cast<const float*>(tensor.data())[index];
    return tensor.type() == DType::F64 ? reinterpret_cast<const double*>(tensor.data())[index] : tensor.real(index);
  }
}

template <class Number>
void store(Tensor& tensor, int64_t index, Number value) {
  if constexpr (std::is_integral_v<Number>) {
    tensor.set_integer(index, static_cast<int64_t>(value));
  } else if (tensor.type() == DType::F32) {
    reinterpret_cast<float*>(tensor.data())[index] = static_cast<float>(value);
  } else if (tensor.type() == DType::F64) {
    reinterpret_cast<double*>(tensor.data())[index] = value;
  } else {
    tensor.set_real(index, value);
  }
}

/// One step of a reduction; a Mean only sums. Integers wrap, and NaN wins a Max or Min.
template <class Number>
Number combined(op::Combine combine, Number a, Number b) {
  using Wrapping = std::conditional_t<std::is_integral_v<Number>, uint64_t, Number>;
  switch (combine) {
    case op::Combine::Sum:
    case op::Combine::Mean:
      return static_cast<Number>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    case op::Combine::Product:
      return static_cast<Number>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    case op::Combine::Max:
      return std::isnan(a) || a > b ? a : b;
    case op::Combine::Min:
      return std::isnan(a) || a < b ? a : b;
    case op::Combine::Replace:
      break;
  }
  return b;
}

}  // namespace pn::reference
