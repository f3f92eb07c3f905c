// Convolutions, matrix products and attention, alone and with their epilogues.
#include "verify/harness.h"

namespace pn::test {
namespace {

/// The layer lies between two others, as it would in a network.
void inner_conv(Case& net, const Shape& input, const ConvShape& form) {
  net.output_through_layer(net.silu(net.conv(net.features(input), form)));
}

VERIFY(Conv, Alone) { net.output(net.conv(net.input({2, 5, 9, 7}), {.channels = 7, .kernel = 3})); }
VERIFY(Conv, PatchEmbedding) {
  for (const int64_t patch : {14, 16}) {
    net.output_through_layer(net.conv(net.input({2, 3, 2 * patch, 3 * patch}),
                                      {.channels = 48, .kernel = patch, .stride = patch, .pad = 0}));
  }
}
VERIFY(Conv, ActivationOfManyParts) {
  std::vector<ValueId> parts;
  for (const int64_t channels : {32, 8, 16, 24}) parts.push_back(net.features({2, channels, 6, 7}));
  net.output_through_layer(net.conv(net.relu(net.times(net.concat(parts), net.weights({80, 1, 1}))), {.channels = 32}));
}
VERIFY(Conv, Pointwise) { inner_conv(net, {1, 64, 9, 11}, {.channels = 96}); }
VERIFY(Conv, PointwiseStrided) { inner_conv(net, {2, 32, 9, 7}, {.channels = 40, .stride = 2}); }
VERIFY(Conv, ThreeByThree) { inner_conv(net, {1, 32, 13, 19}, {.channels = 64, .kernel = 3}); }
VERIFY(Conv, ThreeByThreeStrided) { inner_conv(net, {2, 16, 17, 14}, {.channels = 32, .kernel = 3, .stride = 2}); }
VERIFY(Conv, EightChannels) { inner_conv(net, {1, 8, 18, 17}, {.channels = 8, .kernel = 3}); }
VERIFY(Conv, OddChannels) { inner_conv(net, {3, 19, 6, 5}, {.channels = 21, .kernel = 3}); }
VERIFY(Conv, DeepAndSmall) { inner_conv(net, {1, 256, 3, 4}, {.channels = 64, .kernel = 3}); }
VERIFY(Conv, OnePixel) { inner_conv(net, {2, 48, 1, 1}, {.channels = 24, .kernel = 3}); }
VERIFY(Conv, Dilated) { inner_conv(net, {1, 16, 11, 9}, {.channels = 16, .kernel = 3, .dilation = 3}); }
VERIFY(Conv, Unpadded) { inner_conv(net, {1, 16, 9, 12}, {.channels = 24, .kernel = 5, .pad = 0}); }
VERIFY(Conv, PointwiseButPadded) { inner_conv(net, {1, 16, 5, 6}, {.channels = 16, .pad = 2}); }
VERIFY(Conv, Grouped) { inner_conv(net, {2, 24, 7, 6}, {.channels = 36, .kernel = 3, .groups = 3}); }
VERIFY(Conv, WideGroups) { inner_conv(net, {2, 128, 7, 6}, {.channels = 128, .kernel = 3, .groups = 4}); }
VERIFY(Conv, NarrowGroups) { inner_conv(net, {1, 64, 9, 7}, {.channels = 64, .kernel = 3, .stride = 2, .groups = 16}); }
VERIFY(Conv, Depthwise) { inner_conv(net, {2, 80, 9, 10}, {.channels = 80, .kernel = 3, .groups = 80}); }
VERIFY(Conv, DepthwiseOdd) {
  inner_conv(net, {1, 13, 11, 9}, {.channels = 13, .kernel = 5, .stride = 2, .groups = 13});
}
VERIFY(Conv, DepthwiseDoubling) { inner_conv(net, {1, 8, 7, 7}, {.channels = 16, .kernel = 3, .groups = 8}); }
VERIFY(Conv, OneAxis) { inner_conv(net, {2, 16, 45}, {.channels = 24, .kernel = 5, .stride = 2}); }
VERIFY(Conv, ThreeAxes) { inner_conv(net, {1, 8, 4, 5, 6}, {.channels = 12, .kernel = 3}); }

VERIFY(Conv, Stem) {
  const ValueId image = net.input_within({2, 3, 34, 38}, 0, 1);
  net.output_through_layer(net.silu(net.conv(image, {.channels = 16, .kernel = 3, .stride = 2})));
}

VERIFY(Conv, WideStemAndPool) {
  const ValueId stem = net.conv(net.input({1, 3, 29, 32}), {.channels = 64, .kernel = 7, .stride = 2});
  net.output_through_layer(net.pool(net.relu(stem), op::Combine::Max, 3, 2));
}

VERIFY(Conv, Patches) {
  const ValueId patches = net.conv(net.input({1, 3, 32, 48}), {.channels = 32, .kernel = 16, .stride = 16, .pad = 0});
  const ValueId tokens = net.transpose(net.reshape(patches, {1, 32, 6}), {0, 2, 1});
  net.output(net.linear(net.plus(net.concat({net.weights({1, 1, 32}), tokens}), net.weights({1, 7, 32})), 16));
}

VERIFY(Conv, Lopsided) {
  const op::Conv conv{{{2, 1}, {1, 2}, {0, 3}, {1, 0}}};
  net.output_through_layer(
      net.add(conv, {net.features({1, 16, 8, 9}), net.weights({24, 16, 2, 3}, -0.2, 0.2), net.weights({24})}));
}

VERIFY(Conv, WeightsFromAnInput) {
  const op::Conv conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  net.output(net.add(conv, {net.input({1, 8, 6, 5}), net.input({16, 8, 3, 3}), net.input({16})}));
}

VERIFY(Conv, ReadsAndAddsSlices) {
  const ValueId wide = net.features({2, 40, 8, 9});
  const ValueId every_other_row = net.slice(net.slice(wide, 1, 3, 16), 2, 7, 4, -2);
  const ValueId corner = net.slice(net.slice(wide, 1, 24, 16), 2, 1, 4);
  net.output_through_layer(net.relu(net.plus(corner, net.conv(every_other_row, {.channels = 16, .kernel = 3}))));
}

VERIFY(Conv, ResultIsNeededBeforeAndAfterItsActivation) {
  const ValueId raw = net.conv(net.features({1, 16, 5, 7}), {.channels = 16, .kernel = 3});
  net.output(raw);
  net.output_through_layer(net.silu(raw));
}

VERIFY(ConvTranspose, Doubling) {
  const ValueId x = net.features({2, 16, 5, 7});
  net.output_through_layer(net.relu(net.conv_transpose(x, {.channels = 24, .kernel = 2, .stride = 2, .pad = 0})));
}

VERIFY(ConvTranspose, Overlapping) {
  const ValueId x = net.features({1, 16, 6, 5});
  net.output(net.sigmoid(net.conv_transpose(x, {.channels = 1, .kernel = 4, .stride = 2, .pad = 1})));
  net.output(net.conv_transpose(x, {.channels = 6, .kernel = 3, .stride = 3, .groups = 2, .dilation = 2}));
}

VERIFY(ConvTranspose, Extended) {
  const op::ConvTranspose conv{{{2}, {1}, {1}, {-1}}};
  net.output(net.add(conv, {net.input({2, 5, 9}), net.weights({5, 3, 3}), net.weights({3})}));
}

VERIFY(MatMul, Linear) { net.output(net.linear(net.gelu(net.linear(net.input({2, 37, 64}), 136)), 48)); }
VERIFY(MatMul, OddSizes) { net.output(net.linear(net.relu(net.linear(net.input({13, 19}), 21)), 3)); }
VERIFY(MatMul, OneRow) { net.output(net.linear(net.relu(net.linear(net.input({1, 512}), 200)), 10)); }
VERIFY(MatMul, LongSum) { net.output(net.linear(net.input({9, 3072}), 32)); }
VERIFY(MatMul, WholeTiles) { net.output(net.linear(net.relu(net.linear(net.input({256, 64}), 128)), 64)); }
VERIFY(MatMul, ConstantOnTheLeft) { net.output(net.matmul(net.weights({24, 16}), net.relu(net.input({3, 16, 9})))); }
VERIFY(MatMul, EmptySum) { net.output(net.matmul(net.input({3, 0}), net.input({0, 5}))); }

VERIFY(MatMul, BatchesBroadcast) {
  net.output(net.matmul(net.relu(net.input({2, 1, 7, 24})), net.relu(net.input({3, 24, 10}))));
}

VERIFY(MatMul, TransposedOperands) {
  const ValueId a = net.transpose(net.linear(net.input({2, 40, 16}), 24), {0, 2, 1});
  const ValueId b = net.transpose(net.linear(net.input({2, 17, 16}), 40), {0, 2, 1});
  net.output(net.transpose(net.matmul(a, b), {2, 0, 1}));
}

VERIFY(MatMul, Integers) {
  net.output(net.matmul(net.input_within({5, 33}, -255, 255, DType::I32), net.weights({33, 6}, -255, 255, DType::I32)));
}

ValueId attend(Case& net, const Shape& queries, int64_t keys, int64_t width, std::vector<ValueId> mask = {}) {
  const auto operand = [&](int64_t rows, int64_t columns) {
    return net.linear(net.input({queries[0], queries[1], rows, 16}), columns);
  };
  mask.insert(mask.begin(), {operand(queries[2], queries[3]), operand(keys, queries[3]), operand(keys, width)});
  return net.linear(net.add(op::Attention{2 / std::sqrt(queries[3])}, mask), 8);
}

VERIFY(Attention, WholeTiles) { net.output(attend(net, {1, 2, 128, 64}, 128, 64)); }
VERIFY(Attention, RaggedTiles) { net.output(attend(net, {2, 2, 37, 32}, 197, 64)); }
VERIFY(Attention, OddHeads) { net.output(attend(net, {1, 3, 9, 13}, 21, 7)); }
VERIFY(Attention, OneQuery) { net.output(attend(net, {1, 2, 1, 128}, 70, 128)); }
VERIFY(Attention, Biased) { net.output(attend(net, {2, 2, 49, 32}, 49, 32, {net.weights({2, 49, 49}, -2, 2)})); }

VERIFY(Attention, Causal) {
  Tensor mask(DType::F32, {80, 80});
  // The keys are in reverse, so that a row's first tile can be wholly masked.
  for (int64_t i = 0; i < mask.count(); ++i) mask.set_real(i, 79 - i % 80 > i / 80 ? -INFINITY : 0);
  net.output(attend(net, {1, 2, 80, 32}, 80, 32, {net.add_constant(mask)}));
}

VERIFY(Attention, LongAndCausal) {
  Tensor mask(DType::F32, {530, 530});
  for (int64_t i = 0; i < mask.count(); ++i) mask.set_real(i, i % 530 > i / 530 ? -INFINITY : 0);
  net.output(attend(net, {1, 1, 530, 32}, 530, 32, {net.add_constant(mask)}));
}

VERIFY(MatMul, LongSumsOfFewResults) {
  for (const int64_t rows : {1, 9}) {
    net.output(net.relu(net.linear(net.input({1, rows, 16384 + 64 * (rows - 1)}), 10)));
  }
}

VERIFY(Attention, PaddingMaskOfLowestFloat) {
  const ValueId padding = net.cast(net.input({2, 1, 1, 40}, DType::Bool), DType::F32);
  net.output(attend(net, {2, 2, 40, 64}, 40, 64, {net.times(padding, net.scalar(-3.4028234e38))}));
}

}  // namespace
}  // namespace pn::test
