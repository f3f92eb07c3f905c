// The primitives that sum or compare along axes or over windows. Floats accumulate in FP64.
#include "base/parallel.h"
#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

/// Stores the reduction of element(0), ..., element(count - 1).
template <class Element>
void store_reduced(Tensor& result, int64_t index, op::Combine combine, int64_t count, const Element& element) {
  using op::Combine;
  if (count == 0) {  // Infinities saturate to an integer type's limits.
    const double lowest = result.type() == DType::Bool ? 0 : -HUGE_VAL;
    const double neutral = combine == Combine::Max ? lowest : combine == Combine::Min ? HUGE_VAL : 0;
    return result.set_real(index, combine == Combine::Product ? 1 : combine == Combine::Mean ? NAN : neutral);
  }
  auto total = element(0);
  for (int64_t i = 1; i < count; ++i) total = combined(combine, total, element(i));
  if (combine == Combine::Mean) total /= count;
  store(result, index, total);
}

}  // namespace

Tensor compute(const op::Reduce& reduce, const Tensors& in, const Result& out) {
  Shape order;
  for (int64_t axis = 0; axis < std::ssize(out.shape); ++axis) {
    if (!std::ranges::binary_search(reduce.axes, axis)) order.push_back(axis);
  }
  order.insert(order.end(), reduce.axes.begin(), reduce.axes.end());
  const Tensor rows = transposed(in[0], order);
  Tensor result(out.type, out.shape);
  const int64_t length = rows.count() / result.count();
  with_number(out.type, [&]<class Number>(Number) {
    for (int64_t row = 0; row < result.count(); ++row) {
      store_reduced(result, row, reduce.combine, length,
                    [&](int64_t i) { return load<Number>(rows, row * length + i); });
    }
  });
  return result;
}

Tensor compute(const op::Accumulate& accumulate, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const Lines lines(out.shape, accumulate.axis);
  with_number(out.type, [&]<class Number>(Number) {
    for (int64_t line = 0; line < lines.count(); ++line) {
      Number total = accumulate.combine == op::Combine::Product ? 1 : 0;
      for (int64_t i = 0; i < lines.length; ++i) {
        const int64_t at = lines.at(line, accumulate.reverse ? lines.length - 1 - i : i);
        const Number before = std::exchange(total, combined(accumulate.combine, total, load<Number>(in[0], at)));
        store(result, at, accumulate.exclusive ? before : total);
      }
    }
  });
  return result;
}

Tensor compute(const op::Softmax& softmax, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const Lines lines(out.shape, softmax.axis);
  std::vector<double> powers(lines.length);
  for (int64_t line = 0; line < lines.count(); ++line) {
    const int64_t first = lines.at(line, 0);
    const auto x = [&](int64_t i) { return load<double>(in[0], first + i * lines.inner); };
    double largest = -HUGE_VAL;
    for (int64_t i = 0; i < lines.length; ++i) largest = std::max(largest, x(i));
    double sum = 0;
    for (int64_t i = 0; i < lines.length; ++i) sum += powers[i] = std::exp(x(i) - largest);
    // The largest element's own 1 would swallow the small terms.
    double others = -1;
    for (const double power : powers) others += power == 1 ? 1 : 0;
    for (const double power : powers) others += power == 1 ? 0 : power;
    const double log_sum = std::log1p(others);
    for (int64_t i = 0; i < lines.length; ++i) {
      store(result, first + i * lines.inner, softmax.log ? x(i) - largest - log_sum : powers[i] / sum);
    }
  }
  return result;
}

Tensor compute(const op::Normalize& normalize, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const int64_t length = element_count({out.shape.begin() + normalize.first_axis, out.shape.end()});
  for (int64_t first = 0; first < result.count(); first += length) {
    const auto x = [&](int64_t i) { return load<double>(in[0], first + i); };
    double sum = 0;
    for (int64_t i = 0; i < length && normalize.centred; ++i) sum += x(i);
    const double mean = sum / static_cast<double>(length);
    double squares = 0;
    for (int64_t i = 0; i < length; ++i) squares += (x(i) - mean) * (x(i) - mean);
    const double deviation = std::sqrt(squares / static_cast<double>(length) + normalize.epsilon);
    for (int64_t i = 0; i < length; ++i) store(result, first + i, (x(i) - mean) / deviation);
  }
  return result;
}

Tensor compute(const op::Pool& pool, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const WindowPositions window(pool.window, pool.kernel, in[0].shape(), out.shape);
  const int64_t taps = window.taps();
  const int64_t input_plane = window.input_plane();
  const int64_t output_plane = window.output_plane();
  with_number(out.type, [&]<class Number>(Number) {
    parallel_for(output_plane, [&](int64_t position) {
      Shape inside;
      for (int64_t tap = 0; tap < taps; ++tap) {
        if (const int64_t source = window.source(position, tap); source >= 0) inside.push_back(source);
      }
      for (int64_t plane = 0; plane < out.shape[0] * out.shape[1]; ++plane) {
        store_reduced(result, plane * output_plane + position, pool.combine, std::ssize(inside),
                      [&](int64_t i) { return load<Number>(in[0], plane * input_plane + inside[i]); });
      }
    });
  });
  return result;
}

}  // namespace pn::reference
