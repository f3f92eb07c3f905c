// Applies the activation and residual to sums that are still in the first-level cache, and stores them.
#pragma once

#include "cpu/kernels/functions.h"
#include "cpu/kernels/storage.h"

namespace pn::cpu {
namespace {

/// Takes a residual only if it is stored as the output is.
template <Activation Kind, Storage Type>
void finish_as(const Finish& finish, const float* sums, int64_t sums_stride, int64_t rows, int64_t columns) {
  constexpr bool kRough = Type != Storage::F32 && Type != Storage::F16;
  constexpr int64_t kWidth = width_of(Type);
  const Codec<Type> codec(finish.out.encoding);
  const float low = finish.low;
  const float high = finish.high;
  auto* out = static_cast<std::byte*>(finish.out.data);
  const int64_t out_stride = finish.out.row_stride * kWidth;
  if (finish.residual.data == nullptr) {
    return for_vectors(columns, [&](int64_t first, int64_t count) PN_LAMBDA {
      for (int64_t row = 0; row < rows; ++row) {
        const Floats x = activate<Kind, kRough>(load(sums + row * sums_stride + first), low, high);
        codec.write(out + row * out_stride + first * kWidth, x, count);
      }
    });
  }
  const Codec<Type> residual_codec(finish.residual.encoding);
  const auto* residual = static_cast<const std::byte*>(finish.residual.data);
  const int64_t residual_stride = finish.residual.row_stride * kWidth;
  const bool residual_first = finish.residual_first;
  for_vectors(columns, [&](int64_t first, int64_t count) PN_LAMBDA {
    for (int64_t row = 0; row < rows; ++row) {
      const Floats added = residual_codec.read(residual + row * residual_stride + first * kWidth, count);
      Floats x = load(sums + row * sums_stride + first);
      x = residual_first ? activate<Kind, kRough>(x + added, low, high) : activate<Kind, kRough>(x, low, high) + added;
      codec.write(out + row * out_stride + first * kWidth, x, count);
    }
  });
}

using FinishLoop = void (*)(const Finish&, const float*, int64_t, int64_t, int64_t);

template <Storage Type>
constexpr FinishLoop kFinishLoops[] = {finish_as<Activation::None, Type>,     finish_as<Activation::Clamp, Type>,
                                       finish_as<Activation::Leaky, Type>,    finish_as<Activation::Sigmoid, Type>,
                                       finish_as<Activation::Silu, Type>,     finish_as<Activation::Gelu, Type>,
                                       finish_as<Activation::GeluTanh, Type>, finish_as<Activation::HardSwish, Type>};

/// Any mix of storage types, through FP32 buffers.
void finish_in_stages(const Finish& finish, const float* sums, int64_t sums_stride, int64_t rows, int64_t columns) {
  constexpr int64_t kRows = 16;
  alignas(64) float buffer[kRows * kLanes];
  Finish plain = finish;
  plain.out = {buffer, kLanes};
  plain.residual = finish.residual.data ? plain.out : Matrix{};
  for (int64_t top = 0; top < rows; top += kRows) {
    const int64_t height = smaller(kRows, rows - top);
    for (int64_t left = 0; left < columns; left += kLanes) {
      const int64_t count = smaller(kLanes, columns - left);
      if (finish.residual.data) {
        with_codec(finish.residual.encoding, [&](const auto& codec) PN_LAMBDA {
          for (int64_t row = 0; row < height; ++row) {
            store(buffer + row * kLanes, codec.read(address(finish.residual, top + row, left), count));
          }
        });
      }
      kFinishLoops<Storage::F32>[int(finish.activation)](plain, sums + top * sums_stride + left, sums_stride, height,
                                                         kLanes);
      with_codec(finish.out.encoding, [&](const auto& codec) PN_LAMBDA {
        for (int64_t row = 0; row < height; ++row) {
          codec.write(address(finish.out, top + row, left), load(buffer + row * kLanes), count);
        }
      });
    }
  }
}

PN_INLINE FinishLoop unrounded_loop(const Finish& finish) {
  const Storage type = finish.out.encoding.storage;
  if (finish.residual.data && finish.residual.encoding.storage != type) return finish_in_stages;
  if (type == Storage::F32) return kFinishLoops<Storage::F32>[int(finish.activation)];
#if defined(__AVX512F__)
  if (type == Storage::BF16) return kFinishLoops<Storage::BF16>[int(finish.activation)];
#endif
#if defined(__AVX2__)
  if (type == Storage::U8) return kFinishLoops<Storage::U8>[int(finish.activation)];
#endif
  return finish_in_stages;
}

/// Divides as a Quantize does, so that fusing it changes no bit.
void finish_rounded(const Finish& finish, const float* sums, int64_t sums_stride, int64_t rows, int64_t columns) {
  constexpr int64_t kRows = 24, kColumns = 4 * kLanes;
  alignas(64) float rounded[kRows * kColumns];
  const auto [scale, fewest, most, of_nan] = finish.rounding;
  const FinishLoop finish_rest = unrounded_loop(finish);
  for (int64_t top = 0; top < rows; top += kRows) {
    for (int64_t left = 0; left < columns; left += kColumns) {
      const int64_t height = smaller(kRows, rows - top);
      const int64_t width = smaller(kColumns, columns - left);
      for (int64_t at = 0; at < width; at += kLanes) {
        for (int64_t row = 0; row < height; ++row) {
          const Floats steps = round_even(load(sums + (top + row) * sums_stride + left + at) / scale);
          store(rounded + row * kColumns + at, replace_nan(clamp(steps, fewest, most), steps, splat(of_nan)) * scale);
        }
      }
      Finish rest = finish;
      rest.out.data = address(finish.out, top, left);
      if (finish.residual.data) rest.residual.data = address(finish.residual, top, left);
      finish_rest(rest, rounded, kColumns, height, width);
    }
  }
}

PN_INLINE FinishLoop finish_loop(const Finish& finish) {
  return finish.rounding.scale != 0 ? finish_rounded : unrounded_loop(finish);
}

/// Whether FP32 sums need nothing but perhaps their activation to become the output.
PN_INLINE bool only_activates(const Finish& finish) {
  return !finish.residual.data && finish.rounding.scale == 0 && finish.out.encoding.storage == Storage::F32;
}

[[maybe_unused]] void finish_rows(const Finish& finish, const float* sums, int64_t sums_stride, int64_t rows,
                                  int64_t columns) {
  finish_loop(finish)(finish, sums, sums_stride, rows, columns);
}

}  // namespace
}  // namespace pn::cpu
