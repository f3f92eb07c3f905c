#include "onnx/operators/pooling.h"

#include <algorithm>
#include <cmath>

#include "onnx/operators/windows.h"

namespace pn::importer {
namespace {

using op::Combine;

struct Pooling : Sliding {
  Shape kernel;

  [[nodiscard]] Val of(Combine combine, const Val& x) const {
    const double lowest = is_float(x.type())            ? -HUGE_VAL
                          : is_signed_integer(x.type()) ? -std::ldexp(1.0, 8 * size_of(x.type()) - 1)
                                                        : 0;
    return emit(op::Pool{combine, kernel, window}, {padded(x, combine == Combine::Max ? lowest : 0)});
  }
};

/// Rounding up becomes more padding at the end. A window may not start in that padding.
Pooling pooling_of(const Call& call, const Val& x) {
  const Shape kernel = call.integers("kernel_shape");
  Pooling pool{sliding_window(call, x, kernel), kernel};
  op::Window& window = pool.window;
  for (int64_t i = 0; i < std::ssize(kernel) && call.flag("ceil_mode"); ++i) {
    const Size covered = x.dim(i + 2) + window.pad_before[i];
    const int64_t span = window_span(window, kernel, i);
    if (pool.after[i + 2] != 0) continue;
    if (!covered.is_number()) {
      window.pad_after[i] = std::min(window.pad_after[i] + window.strides[i] - 1, span - 1);
      continue;
    }
    int64_t last_start =
        round_up(std::max<int64_t>(covered.number() + window.pad_after[i] - span, 0), window.strides[i]);
    if (last_start >= covered.number()) last_start -= window.strides[i];
    window.pad_after[i] = std::max<int64_t>(last_start + span - covered.number(), 0);
  }
  return pool;
}

/// Every window of `x` along a new last axis, with `outside` in the padding.
Val unfolded(const Val& x, const Pooling& pool, const Sizes& output, double outside) {
  const Val padded = pad(pool.padded(x, outside), joined(Shape{0, 0}, pool.window.pad_before),
                         joined(Shape{0, 0}, pool.window.pad_after), outside);
  Vals taps;
  for (int64_t tap = 0; tap < table_size(pool.kernel); ++tap) {
    op::Slice range{Sizes(x.rank()), joined(Shape{1, 1}, pool.window.strides),
                    joined(part_of(x.shape(), 0, 2), output)};
    for (int64_t i = std::ssize(output) - 1, rest = tap; i >= 0; rest /= pool.kernel[i--]) {
      range.starts[i + 2] = rest % pool.kernel[i] * pool.window.dilations[i];
    }
    taps.push_back(emit_fitting(range, {padded}));
  }
  return stack(taps, -1);
}

Vals lower_max_pool(const Call& call) {
  const Val& x = call[0];
  const Pooling pool = pooling_of(call, x);
  const Val largest = pool.of(Combine::Max, x);
  if (!call.wants(1)) return {largest};

  const Sizes plane = part_of(x.shape(), 2);
  const Sizes output = part_of(largest.shape(), 2);
  const Sizes row_major = dense_strides(plane);
  Val positions = scalar(0, DType::I64);
  for (int64_t i = 0; i < std::ssize(plane); ++i) {
    const Size stride = call.flag("storage_order") ? element_count(part_of(plane, 0, i)) : row_major[i];
    positions = positions + along(arange(plane[i]), i + 2, x.rank()) * amount(stride);
  }
  const Val candidates = unfolded(positions, pool, output, -1);
  const Val values = unfolded(x, pool, output, 0);
  const Val wins = (equal(values, unsqueeze(largest, -1)) | apply(Fn::Not, equal(values, values))) & (candidates >= 0);
  const Val tap = emit(op::ArgExtreme{x.rank()}, {cast(wins, DType::I32)});
  const Val found = squeeze(emit(op::GatherElements{x.rank()}, {broadcast(candidates, values.shape()), tap}), -1);
  const Val planes = reshape(arange(x.dim(0) * x.dim(1)), joined(part_of(x.shape(), 0, 2), Sizes(plane.size(), 1)));
  return {largest, found + planes * amount(plane.count())};
}

Val lower_max_unpool(const Call& call) {
  const Val& x = call[0];
  const Shape kernel = call.integers("kernel_shape");
  const op::Window window = sliding_window(call, x, kernel).window;
  Sizes shape = x.shape();
  for (size_t i = 0; i < kernel.size(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * window.strides[i] + window_span(window, kernel, i) - window.pad_before[i] -
                   window.pad_after[i];
  }
  if (call[2]) shape = call[2].sizes();
  const Val zeros = full({element_count(shape)}, 0, x.type());
  return reshape(emit(op::Scatter{}, {zeros, reshape(call[1], {-1}), reshape(x, {-1})}), shape);
}

Val lower_lp_pool(const Call& call) {
  const auto p = static_cast<double>(call.size("p", 2));
  const Val powers = apply(Fn::Pow, {apply(Fn::Abs, call[0]), p});
  const Val sums =
      call.type() == "LpPool" ? pooling_of(call, powers).of(Combine::Sum, powers) : pool_globally(Combine::Sum, powers);
  return apply(Fn::Pow, {sums, 1 / p});
}

const Family kPooling{
    "Convolution and pooling",
    {
        {"AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
         [](const Call& call) { return average_pool(call, call[0]); },
         "What `ceil_mode` adds is never counted, as in PyTorch; with dilations and `count_include_pad` too, refused."},
        {"GlobalAveragePool", "", [](const Call& call) { return pool_globally(Combine::Mean, call[0]); }},
        {"GlobalLpPool", "p", lower_lp_pool},
        {"GlobalMaxPool", "", [](const Call& call) { return pool_globally(Combine::Max, call[0]); }},
        {"LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", lower_lp_pool},
        {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", lower_max_pool},
        {"MaxUnpool", "kernel_shape pads strides", lower_max_unpool},
    }};

}  // namespace

Val average_pool(const Call& call, const Val& x, bool counts_overhang) {
  Pooling pool = pooling_of(call, x);
  const op::Window stated = sliding_window(call, x, pool.kernel).window;
  const Shape none(pool.kernel.size(), 0);
  if (!call.flag("count_include_pad")) {
    if (!pool.pads_first()) return pool.of(Combine::Mean, x);
    return pool.of(Combine::Sum, x) / pool.of(Combine::Sum, full(joined({1, 1}, part_of(x.shape(), 2)), 1, x.type()));
  }
  for (size_t i = 0; i < none.size(); ++i) {
    // PyTorch and ONNX Runtime do not count what ceil_mode adds; ONNX's own example, with dilations, does.
    if (stated.dilations[i] > 1 && pool.window.pad_after[i] > stated.pad_after[i]) {
      unsupported("A dilated average with ceil_mode and count_include_pad, on which runtimes disagree,");
    }
  }
  const bool counts_all = pool.window == stated || counts_overhang;
  const op::Window& counted = counts_all ? pool.window : stated;
  if (counted.pad_before == none && counted.pad_after == none) return pool.of(Combine::Mean, x);
  const Val sums = pool.of(Combine::Sum, x);
  if (counts_all) return sums * (1 / static_cast<double>(element_count(pool.kernel)));
  // The stated padding counts, but not what rounding up added.
  Sizes padded{1, 1};
  for (int64_t i = 0; i < std::ssize(none); ++i) {
    const int64_t after = std::min(stated.pad_after[i], pool.window.pad_after[i]);
    padded.push_back(x.dim(i + 2) + std::exchange(pool.window.pad_before[i], 0) + after);
    pool.window.pad_after[i] -= after;
  }
  return sums / emit(op::Pool{Combine::Sum, pool.kernel, pool.window}, {pool.padded(full(padded, 1, x.type()), 1)});
}

Val pool_globally(Combine combine, const Val& x) { return reduce(combine, x, part_of(count_up(x.rank()), 2)); }

}  // namespace pn::importer
