// Matrix products and convolutions. Each copies a few columns of its right-hand matrix side by side, so that one
// inner loop vectorises, and sums in order of depth.
#include "base/parallel.h"
#include "graph/packed_weights.h"
#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

constexpr int64_t kColumns = 32;

template <class T>
using Columns = std::array<T, kColumns>;

/// target[0..used) = start + row . panel
template <class T>
void multiply_row(const T* row, const std::vector<Columns<T>>& panel, T start, T* target, int64_t used) {
  Columns<T> sums;
  sums.fill(start);
  for (const Columns<T>& columns : panel) {
    const T factor = *row++;
#pragma GCC unroll 32
    for (int64_t j = 0; j < kColumns; ++j) sums[j] += factor * columns[j];
  }
  const Columns<T> finished = sums;  // Copying a varying count from `sums` would keep it out of registers.
  std::copy_n(finished.begin(), used, target);
}

/// Calls multiply(T{}, operands, result) with everything in the type T that `out` sums in. Unsigned sums wrap.
template <class Multiply>
Tensor in_summing_type(Tensors in, const Result& out, const Multiply& multiply) {
  const DType type = is_float(out.type) ? out.type : size_of(out.type) == 8 ? DType::U64 : DType::U32;
  for (Tensor& operand : in) operand = operand.converted(type);
  Tensor result(type, out.shape);
  if (type == DType::F32) multiply(float{}, in, result);
  if (type == DType::F64) multiply(double{}, in, result);
  if (type == DType::U32) multiply(uint32_t{}, in, result);
  if (type == DType::U64) multiply(uint64_t{}, in, result);
  return result.converted(out.type);
}

template <class T>
void multiply_matrices(const Tensor& a, const Tensor& b, Tensor& result) {
  const Shape& shape = result.shape();
  const Shape batch(shape.begin(), shape.end() - 2);
  const int64_t rows = shape[batch.size()];
  const int64_t columns = shape.back();
  const int64_t depth = a.shape().back();
  const int64_t panels = ceil_div(columns, kColumns);
  parallel_for(element_count(batch) * panels, [&](int64_t task) {
    const int64_t matrix = task / panels;
    const int64_t first = task % panels * kColumns;
    const int64_t used = std::min(kColumns, columns - first);
    const auto matrix_of = [&](const Tensor& operand) {
      return operand.as<T>().data() + Walk(batch, broadcast_strides(operand.shape(), shape.size()), 0, matrix).next();
    };
    const T* left = matrix_of(a);
    const T* right = matrix_of(b);
    std::vector<Columns<T>> panel(depth);
    for (int64_t k = 0; k < depth; ++k) std::copy_n(right + k * columns + first, used, panel[k].begin());
    T* target = result.as<T>().data() + matrix * rows * columns + first;
    for (int64_t i = 0; i < rows; ++i) multiply_row(left + i * depth, panel, T{}, target + i * columns, used);
  });
}

/// (x, weights [K, C / groups, taps], bias): each output channel is a row of weights times the windows as columns.
template <class T>
void multiply_windows(const Tensors& in, const WindowPositions& window, int64_t groups, Tensor& result) {
  const int64_t channels = in[0].shape()[1] / groups;
  const int64_t filters = result.shape()[1] / groups;
  const int64_t taps = window.taps();
  const int64_t input_plane = window.input_plane();
  const int64_t output_plane = window.output_plane();
  const T* x = in[0].as<T>().data();
  const T* weights = in[1].as<T>().data();
  const T* bias = in[2].as<T>().data();
  T* y = result.as<T>().data();
  parallel_for(ceil_div(output_plane, kColumns), [&](int64_t task) {
    const int64_t first = task * kColumns;
    const int64_t used = std::min(kColumns, output_plane - first);
    std::vector<Columns<int64_t>> sources(taps);
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t j = 0; j < used; ++j) sources[tap][j] = window.source(first + j, tap);
    }
    std::vector<Columns<T>> panel(channels * taps);
    for (int64_t part = 0; part < result.shape()[0] * groups; ++part) {  // One group of one image.
      for (int64_t k = 0; k < channels * taps; ++k) {
        const T* plane = x + (part * channels + k / taps) * input_plane;
        const Columns<int64_t>& source = sources[k % taps];
        for (int64_t j = 0; j < used; ++j) panel[k][j] = source[j] < 0 ? T{} : plane[source[j]];
      }
      for (int64_t i = 0; i < filters; ++i) {
        const int64_t filter = part % groups * filters + i;
        multiply_row(weights + filter * channels * taps, panel, bias[filter],
                     y + (part * filters + i) * output_plane + first, used);
      }
    }
  });
}

Tensor convolved(const Tensors& in, const WindowPositions& window, int64_t groups, const Result& out) {
  return in_summing_type(in, out, [&]<class T>(T, const Tensors& operands, Tensor& result) {
    multiply_windows<T>(operands, window, groups, result);
  });
}

Shape kernel_of(const Tensor& weights) { return {weights.shape().begin() + 2, weights.shape().end()}; }

}  // namespace

Tensor compute(const op::MatMul& /*product*/, const Tensors& in, const Result& out) {
  return in_summing_type(in, out, []<class T>(T, const Tensors& operands, Tensor& result) {
    multiply_matrices<T>(operands[0], operands[1], result);
  });
}

Tensor compute(const op::PackedMatMul& product, const Tensors& in, const Result& out) {
  const PackedWeights weights{product, in[1], in[2], in.size() > 3 ? std::optional(in[3]) : std::nullopt};
  return compute(op::MatMul{}, {in[0], weights.numbers(in[0].shape().back())}, out);
}

Tensor compute(const op::Conv& conv, const Tensors& in, const Result& out) {
  return convolved(in, WindowPositions(conv.window, kernel_of(in[1]), in[0].shape(), out.shape), conv.groups, out);
}

Tensor compute(const op::ConvTranspose& conv, const Tensors& in, const Result& out) {
  const WindowPositions window(conv.window, kernel_of(in[1]), in[0].shape(), out.shape, true);
  const Shape by_group{conv.groups, in[1].shape()[0] / conv.groups, in[1].shape()[1], window.taps()};
  return convolved({in[0], transposed(in[1].reshaped(by_group), {0, 2, 1, 3}), in[2]}, window, conv.groups, out);
}

Tensor compute(const op::Attention& attention, const Tensors& in, const Result& out) {
  Result square = out;
  square.shape[3] = in[1].shape()[2];
  if (square.shape[3] == 0) return {out.type, out.shape};
  Tensors terms{compute(op::MatMul{}, {in[0], transposed(in[1], {0, 1, 3, 2})}, square)};
  Expr scores;
  const int32_t product = scores.input(0, out.type);
  const int32_t scaled = scores.apply(Fn::Mul, product, scores.constant(attention.scale, out.type));
  if (in.size() == 4) {
    terms.push_back(in[3]);
    scores.apply(Fn::Add, scaled, scores.input(1, out.type));
  }
  const Tensor weights = compute(op::Softmax{.axis = 3}, {compute(op::Map{scores}, terms, square)}, square);
  return compute(op::MatMul{}, {weights, in[2]}, out);
}

}  // namespace pn::reference
