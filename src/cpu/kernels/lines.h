// Softmax, normalisation and reductions over lines of FP32 numbers.
#pragma once

#include "cpu/kernels/functions.h"
#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

constexpr float kNegligible = -80;  // A smaller power of e could be subnormal, which some processors are slow at.

/// Folds term(first, count) over a line's vectors, in four chains so that their latencies overlap.
template <Fold How, class Term>
PN_INLINE float fold_terms(int64_t length, const Term& term) {
  const Floats identity = fold_identity<How>();
  Floats chains[4] = {identity, identity, identity, identity};
  int64_t at = 0;
  for (; at + 4 * kLanes <= length; at += 4 * kLanes) {
    PN_UNROLL for (int i = 0; i < 4; ++i) chains[i] = folded<How>(chains[i], term(at + i * kLanes, kLanes));
  }
  for_vectors(length - at, [&](int64_t first, int64_t count) PN_LAMBDA {
    chains[0] = folded<How>(chains[0], lane_numbers() < int32_t(count) ? term(at + first, count) : identity);
  });
  return fold_lanes<How>(folded<How>(folded<How>(chains[0], chains[1]), folded<How>(chains[2], chains[3])));
}

template <Fold How>
float fold_line_by(const float* in, int64_t length) {
  constexpr int64_t kLongest = 8192;  // Halving a longer line keeps the rounding error of its sum small.
  if (How == Fold::Sum && length > kLongest) {
    return fold_line_by<How>(in, length / 2) + fold_line_by<How>(in + length / 2, length - length / 2);
  }
  return fold_terms<How>(length, [&](int64_t first, int64_t count) PN_LAMBDA { return load(in + first, count); });
}

float fold_line(Fold fold, const float* in, int64_t length) {
  if (fold == Fold::Sum) return fold_line_by<Fold::Sum>(in, length);
  return fold == Fold::Max ? fold_line_by<Fold::Max>(in, length) : fold_line_by<Fold::Min>(in, length);
}

template <Fold How>
void fold_rows_by(const float* in, int64_t stride, int64_t rows, int64_t columns, float* out) {
  for_vectors(columns, [&](int64_t first, int64_t count) PN_LAMBDA {
    Floats result = fold_identity<How>();
    for (int64_t row = 0; row < rows; ++row) result = folded<How>(result, load(in + row * stride + first, count));
    store(out + first, folded<How>(load(out + first, count), result), count);
  });
}

void fold_rows(Fold fold, const float* in, int64_t stride, int64_t rows, int64_t columns, float* out) {
  if (fold == Fold::Sum) return fold_rows_by<Fold::Sum>(in, stride, rows, columns, out);
  (fold == Fold::Max ? fold_rows_by<Fold::Max> : fold_rows_by<Fold::Min>)(in, stride, rows, columns, out);
}

template <int Vectors>
void column_softmax_of(const ColumnSoftmax& given) {
  constexpr int64_t kWidth = Vectors * kLanes;
  const ColumnSoftmax job = given;
  Floats largest[Vectors];
  Floats totals[Vectors] = {};
  PN_UNROLL for (int v = 0; v < Vectors; ++v) largest[v] = splat(-kInfinity);
  for (int64_t row = 0; row < job.rows; ++row) {
    PN_UNROLL for (int v = 0; v < Vectors; ++v) {
      const int64_t at = row * kWidth + v * kLanes;
      const Floats mask = !job.mask ? Floats{} : job.mask_by_row ? splat(job.mask[row]) : load(job.mask + at);
      const Floats x = load(job.scores + at) * job.scale + mask;
      store(job.scores + at, x);
      largest[v] = at_least(largest[v], x);  // A NaN reaches the total anyway.
    }
  }
  const auto power = [&]<bool Rough>(int64_t row, int v) PN_LAMBDA {
    const Floats shifted = load(job.scores + row * kWidth + v * kLanes) - largest[v];
    const Floats result = shifted < kNegligible ? Floats{} : exp2<Rough>(shifted * kLog2E);
    totals[v] += result;
    return result;
  };
  for (int64_t row = 0; row < job.rows; row += job.to_bfloat ? 2 : 1) {
    PN_UNROLL for (int v = 0; v < Vectors; ++v) {
      if (kLanes < 16 || !job.to_bfloat) {
        store(job.scores + row * kWidth + v * kLanes, power.template operator()<false>(row, v));
        continue;
      }
      const auto low = Words(power.template operator()<true>(row, v));
      const auto high = Words(row + 1 < job.rows ? power.template operator()<true>(row + 1, v) : Floats{});
      store(job.scores + row / 2 * kWidth + v * kLanes, (low + 0x8000U) >> 16 | ((high + 0x8000U) & 0xffff0000U));
    }
  }
  PN_UNROLL for (int v = 0; v < Vectors; ++v) store(job.factors + v * kLanes, 1 / totals[v]);
}

void column_softmax(const ColumnSoftmax& job) {
  if (job.width == kLanes) return column_softmax_of<1>(job);
  if (job.width == 2 * kLanes) return column_softmax_of<2>(job);
  job.width == 3 * kLanes ? column_softmax_of<3>(job) : column_softmax_of<4>(job);
}

void softmax(const float* in, float* out, int64_t length, bool log) {
  const float largest = fold_line_by<Fold::Max>(in, length);
  const float total = fold_terms<Fold::Sum>(length, [&](int64_t first, int64_t count) PN_LAMBDA {
    const Floats shifted = load(in + first, count) - largest;
    const Floats power = shifted < kNegligible ? Floats{} : exp2(shifted * kLog2E);
    store(out + first, log ? shifted : power, count);
    return power;
  });
  const float factor = log ? 1 : 1 / total;
  const float shift = log ? -__builtin_logf(total) : 0;
  for_vectors(length, [&](int64_t first, int64_t count)
                          PN_LAMBDA { store(out + first, load(out + first, count) * factor + shift, count); });
}

void normalize(const float* in, float* out, int64_t length, float epsilon, bool centred, const float* gain,
               const float* shift) {
  const float mean = centred ? fold_line_by<Fold::Sum>(in, length) / length : 0;
  const float squares = fold_terms<Fold::Sum>(length, [&](int64_t first, int64_t count) PN_LAMBDA {
    const Floats deviation = load(in + first, count) - mean;
    return deviation * deviation;
  });
  const float factor = 1 / __builtin_sqrtf(squares / length + epsilon);
  for_vectors(length, [&](int64_t first, int64_t count) PN_LAMBDA {
    Floats x = (load(in + first, count) - mean) * factor;
    if (gain) x *= load(gain + first, count);
    if (shift) x += load(shift + first, count);
    store(out + first, x, count);
  });
}

}  // namespace
}  // namespace pn::cpu
