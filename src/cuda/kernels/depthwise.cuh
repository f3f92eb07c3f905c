// A depthwise convolution in one or two dimensions. A thread holds the filters of kWidth channels and the sums of
// kDown x kAcross pixels in registers, and loads each input under those once. Neighbouring threads take neighbouring
// channels.
#pragma once

#include "kernels/product.cuh"

template <class Spec>
PN_DEVICE void depthwise(const Spec& spec) {
  using Element = typename Spec::Element;
  // Whole words stay in registers. Loaded as elements, they would be taken apart at once, which waits for each load.
  constexpr int kBytes = Spec::kWidth * sizeof(Element);
  using Stored = Vec<u32, (kBytes + 3) / 4>;
  using Values = Vec<float, Spec::kWidth>;
  constexpr int kTaps = Spec::kFilterHeight * Spec::kFilterWidth;
  constexpr int kRows = (Spec::kDown - 1) * Spec::kStrideY + Spec::kFilterHeight;
  constexpr int kColumns = (Spec::kAcross - 1) * Spec::kStrideX + Spec::kFilterWidth;
  const int item = spec.block.x * Spec::kThreads + threadIdx.x;
  int image, first_y, first_x, vector;
  spec.locate(min(item, spec.items() - 1), image, first_y, first_x, vector);

  // The last row of the table is the bias.
  Values weights[kTaps + 1], sums[Spec::kDown][Spec::kAcross];
#pragma unroll
  for (int tap = 0; tap <= kTaps; ++tap)
    weights[tap] = load<Spec::kWidth>(spec.table + tap * Spec::kChannels + vector * Spec::kWidth);
#pragma unroll
  for (int i = 0; i < Spec::kDown * Spec::kAcross; ++i) sums[i / Spec::kAcross][i % Spec::kAcross] = weights[kTaps];
  Stored padding;
  for (u32& word : padding.at) word = stored_zeros(spec.zero_point());
  await_inputs(spec);
  if (item >= spec.items()) return;

  const int top = first_y * Spec::kStrideY - Spec::kPadY, left = first_x * Spec::kStrideX - Spec::kPadX;
  const Element* const corner = spec.input + (spec.start() + spec.offset(image, top, left) + vector * Spec::kWidth);
  Stored rows[Spec::kAhead + 1][kColumns];
#pragma unroll
  for (int row = -Spec::kAhead; row < kRows; ++row) {
    if (const int later = row + Spec::kAhead; later < kRows) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const bool exists = inside(top + later, spec.input_height()) & inside(left + column, spec.input_width());
        const Element* const from = corner + spec.offset(0, later, column);
        Stored& stored = rows[later % (Spec::kAhead + 1)][column] = padding;
        if (exists) {
          if constexpr (kBytes == 1) stored.at[0] = *reinterpret_cast<const u8*>(from);
          if constexpr (kBytes == 2) stored.at[0] = *reinterpret_cast<const u16*>(from);
          if constexpr (kBytes >= 4) stored = *reinterpret_cast<const Stored*>(from);
        }
      }
    }
    if (row < 0) continue;
    Values inputs[kColumns];
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const auto values = unpack<Element>(rows[row % (Spec::kAhead + 1)][column]);
#pragma unroll
      for (int i = 0; i < Spec::kWidth; ++i) inputs[column].at[i] = values.at[i] - spec.zero_point();
    }
#pragma unroll
    for (int y = 0; y < Spec::kDown; ++y) {
      const int tap_y = row - y * Spec::kStrideY;
      if (tap_y < 0 || tap_y >= Spec::kFilterHeight) continue;
#pragma unroll
      for (int x = 0; x < Spec::kAcross; ++x) {
#pragma unroll
        for (int i = 0; i < Spec::kFilterWidth * Spec::kWidth; ++i) {
          const int tap_x = i / Spec::kWidth, channel = i % Spec::kWidth;
          float& sum = sums[y][x].at[channel];
          sum = fmaf(inputs[x * Spec::kStrideX + tap_x].at[channel],
                     weights[tap_y * Spec::kFilterWidth + tap_x].at[channel], sum);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Spec::kDown * Spec::kAcross; ++i) {
    const int y = first_y + i / Spec::kAcross, x = first_x + i % Spec::kAcross;
    const bool exists = (Spec::Height::kFactor % Spec::kDown == 0 || y < spec.height()) &&
                        (Spec::Width::kFactor % Spec::kAcross == 0 || x < spec.width());
    if (exists) spec.finish(image, y, x, vector, sums[i / Spec::kAcross][i % Spec::kAcross]);
  }
}
