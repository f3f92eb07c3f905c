// The primitives that move elements to or from places that a tensor of indices names.
#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

int64_t checked_index(const Tensor& indices, int64_t position, int64_t extent) {
  const int64_t index = indices.integer(position);
  if (index < -extent || index >= extent) {
    fail("The index {} is out of range for an axis of {} elements. Check the input's values.", index, extent);
  }
  return index < 0 ? index + extent : index;
}

/// For each element of `indices`, the element of `data` that it names.
Shape named_elements(const Tensor& data, const Tensor& indices, int64_t axis) {
  Shape strides = dense_strides(data.shape());
  const int64_t stride = std::exchange(strides[axis], 0);
  Walk walk(indices.shape(), strides);
  Shape elements(indices.count());
  for (int64_t i = 0; i < indices.count(); ++i) {
    elements[i] = walk.next() + checked_index(indices, i, data.shape()[axis]) * stride;
  }
  return elements;
}

}  // namespace

Tensor compute(const op::Gather& gather, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const Lines lines(in[0].shape(), gather.axis);
  const int64_t bytes = lines.inner * size_of(out.type);
  std::byte* target = result.data();
  for (int64_t outer = 0; outer < lines.outer; ++outer) {
    for (int64_t i = 0; i < in[1].count(); ++i, target += bytes) {
      std::memcpy(target, in[0].data() + (outer * lines.length + checked_index(in[1], i, lines.length)) * bytes, bytes);
    }
  }
  return result;
}

Tensor compute(const op::GatherElements& gather, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const int size = size_of(out.type);
  const Shape sources = named_elements(in[0], in[1], gather.axis);
  for (int64_t i = 0; i < result.count(); ++i) {
    std::memcpy(result.data() + i * size, in[0].data() + sources[i] * size, size);
  }
  return result;
}

Tensor compute(const op::Scatter& scatter, const Tensors& in, const Result& out) {
  Tensor result = Tensor::from_bytes(out.type, out.shape, in[0].bytes());
  const Shape targets = named_elements(in[0], in[1], scatter.axis);
  with_number(out.type, [&]<class Number>(Number) {
    for (int64_t i = 0; i < in[2].count(); ++i) {
      store(result, targets[i], combined(scatter.combine, load<Number>(result, targets[i]), load<Number>(in[2], i)));
    }
  });
  return result;
}

Tensor compute(const op::Append& append, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const Lines lines(out.shape, append.axis);
  const int64_t bytes = lines.inner * size_of(out.type);
  const int64_t room = in[0].shape()[append.axis];
  const int64_t steps = in[1].shape()[append.axis];
  for (int64_t line = 0; line < lines.outer; ++line) {
    const int64_t start = in.size() > 2 ? in[2].integer(line * in[2].count() / lines.outer) : append.kept.number();
    if (start < 0 || start > lines.length - steps) {
      fail("The index {} is out of range for {} updates to an axis of {} elements. Check the input's values.", start,
           steps, lines.length);
    }
    std::byte* const target = result.data() + line * lines.length * bytes;
    std::copy_n(in[0].data() + line * room * bytes, append.kept.number() * bytes, target);
    std::copy_n(in[1].data() + line * steps * bytes, steps * bytes, target + start * bytes);
  }
  return result;
}

}  // namespace pn::reference
