// The building blocks of real networks, as exporters write them: each meets several passes and fusions at once.
#include "support/blocks.h"
#include "verify/harness.h"

namespace pn::test {
namespace {

ValueId unit(Case& net, ValueId x, const ConvShape& form) { return net.silu(net.conv(x, form)); }

/// The residual is half of a wider tensor and the result is a third of another, so an epilogue that takes either for
/// dense goes wrong, and at batch 2 in any layout.
void split_conv_add_concat(Case& net, int64_t batch) {
  const ValueId both = net.features({batch, 512, 4, 5});
  const ValueId half = net.slice(both, 1, 256, 256);
  const ValueId sum = net.plus(unit(net, half, {.channels = 256, .kernel = batch == 1 ? 3 : 1}), half);
  const ValueId joined = net.concat({net.slice(both, 1, 0, 256), half, sum});
  net.output_through_layer(joined);
  if (batch == 2) net.output(joined);
}

VERIFY(Block, SplitConvAddConcatBatch1) { split_conv_add_concat(net, 1); }
VERIFY(Block, SplitConvAddConcatBatch2) { split_conv_add_concat(net, 2); }

VERIFY(Block, CrossStageBottlenecks) {
  const ValueId x = net.features({1, 32, 10, 9});
  ValueId path = unit(net, x, {.channels = 16});
  for (int i = 0; i < 2; ++i) {
    path = net.plus(path, unit(net, unit(net, path, {.channels = 16, .kernel = 3}), {.channels = 16, .kernel = 3}));
  }
  net.output(unit(net, net.concat({path, unit(net, x, {.channels = 16})}), {.channels = 32}));
}

VERIFY(Block, ResidualWithProjection) {
  const ValueId x = net.features({2, 32, 9, 9});
  const ValueId narrow = net.relu(net.conv(x, {.channels = 16}));
  const ValueId strided = net.relu(net.conv(narrow, {.channels = 16, .kernel = 3, .stride = 2}));
  const ValueId sum = net.plus(net.conv(strided, {.channels = 64}), net.conv(x, {.channels = 64, .stride = 2}));
  const ValueId pooled = net.add(op::Reduce{op::Combine::Mean, {2, 3}}, {net.relu(sum)});
  net.output(net.linear(net.reshape(pooled, {2, 64}), 10));
}

VERIFY(Block, SeparableWithSqueezeAndExcite) {
  const ValueId x = net.features({2, 32, 7, 9});
  const ValueId spread = hard_swish(net, batch_norm(net, net.conv(x, {.channels = 32, .kernel = 3, .groups = 32})));
  const ValueId pooled = net.add(op::Reduce{op::Combine::Mean, {2, 3}}, {spread});
  const ValueId gate = net.sigmoid(net.conv(net.relu(net.conv(pooled, {.channels = 8})), {.channels = 32}));
  net.output(net.plus(x, net.conv(net.times(spread, gate), {.channels = 32})));
}

VERIFY(Block, SeparablePairs) {
  ValueId x = net.features({1, 64, 11, 10});
  for (int i = 0; i < 2; ++i) {
    const int64_t channels = net.shape(x)[1];
    x = unit(net, unit(net, x, {.channels = channels, .kernel = 3, .groups = channels}), {.channels = 80});
  }
  net.output(net.conv(x, {.channels = 4}));
}

VERIFY(Block, PoolingPyramid) {
  std::vector<ValueId> levels{net.conv(net.features({1, 16, 10, 11}), {.channels = 32})};
  for (int i = 0; i < 3; ++i) levels.push_back(net.pool(levels.back(), op::Combine::Max, 5));
  net.output(unit(net, net.concat(levels), {.channels = 32}));
}

VERIFY(Block, UpsampleAndJoin) {
  const ValueId fine = net.features({2, 16, 10, 6});
  const ValueId coarse = unit(net, fine, {.channels = 32, .kernel = 3, .stride = 2});
  const ValueId joined = net.concat({net.add(op::Upsample{{1, 1, 2, 2}}, {coarse}), fine});
  net.output(unit(net, joined, {.channels = 24}));
  net.output(unit(net, joined, {.channels = 8, .kernel = 3}));
}

VERIFY(Block, WideningShortcut) {
  const ValueId x = net.features({4, 16, 9, 8});
  const ValueId inner = unit(net, x, {.channels = 32, .kernel = 3, .stride = 2});
  net.output_through_layer(
      net.relu(net.plus(net.conv(inner, {.channels = 48}), net.conv(x, {.channels = 48, .stride = 2}))));
}

VERIFY(Block, UpsampledIntoLayers) {
  const ValueId small = net.features({2, 16, 4, 5}), skipped = net.features({2, 24, 8, 10});
  const auto twice = [&](ValueId x) { return net.add(op::Upsample{{1, 1, 2, 2}}, {x}); };
  const ValueId joined = unit(net, net.concat({twice(small), skipped}), {.channels = 16});
  net.output_through_layer(unit(net, twice(joined), {.channels = 16, .kernel = 3}));
}

VERIFY(Block, Focus) {
  const ValueId image = net.input_within({1, 3, 20, 24}, 0, 255);
  net.output_through_layer(
      unit(net, space_to_depth(net, net.over(image, net.scalar(255))), {.channels = 16, .kernel = 3}));
}

VERIFY(Block, ImageAttention) { net.output(image_attention(net, net.features({1, 128, 7, 6}), 2)); }

VERIFY(Block, TransformerLayer) {
  const ValueId tokens = net.add(op::Gather{0}, {net.weights({50, 64}), net.input_within({2, 19}, 0, 49, DType::I64)});
  const ValueId x = net.layer_norm(tokens);
  const ValueId padding = net.times(net.cast(net.input({2, 1, 1, 19}, DType::Bool), DType::F32), net.scalar(-1e4));
  const ValueId mixed = net.layer_norm(net.plus(x, token_attention(net, x, 2, padding)));
  net.output(net.layer_norm(net.plus(mixed, net.linear(net.gelu(net.linear(mixed, 128)), 64))));
  net.slack = 2;
}

VERIFY(Block, GatedFeedForward) {
  const ValueId x = net.linear(net.input({1, 21, 16}), 48);
  const ValueId normal = net.add(op::Normalize{2, 1e-6, false}, {x});
  net.output(net.plus(x, net.linear(net.times(net.silu(net.linear(normal, 64)), net.linear(normal, 64)), 48)));
}

VERIFY(Block, GateOfTwoHalves) {
  const ValueId x = net.linear(net.input({1, 21, 16}), 64);
  const ValueId both = net.linear(net.layer_norm(x), 96);
  net.output(net.plus(x, net.linear(net.times(net.gelu(net.slice(both, 2, 48, 48)), net.slice(both, 2, 0, 48)), 64)));
}

VERIFY(Block, RotaryAttention) {
  const ValueId all = net.reshape(net.linear(net.input({2, 19, 16}), 384), {2, 19, 3, 2, 64});
  const auto heads = [&](int64_t part) {
    return net.transpose(net.reshape(net.slice(all, 2, part, 1), {2, 19, 2, 64}), {0, 2, 1, 3});
  };
  // Only the first half of each head turns.
  const ValueId cosines = net.weights({19, 16}), sines = net.weights({19, 16});
  const auto rotated = [&](ValueId x) {
    const ValueId a = net.slice(x, 3, 0, 16), b = net.slice(x, 3, 16, 16);
    return net.concat({net.minus(net.times(a, cosines), net.times(b, sines)),
                       net.plus(net.times(a, sines), net.times(b, cosines)), net.slice(x, 3, 32, 32)},
                      3);
  };
  net.output(net.add(op::Attention{0.125}, {rotated(heads(0)), rotated(heads(1)), heads(2)}));
}

VERIFY(Block, ChannelsLastMixing) {
  const ValueId x = net.features({1, 32, 6, 7});
  const ValueId last = net.transpose(net.conv(x, {.channels = 32, .kernel = 7, .groups = 32}), {0, 2, 3, 1});
  const ValueId mixed = net.linear(net.gelu(net.linear(net.layer_norm(last), 64)), 32);
  net.output_through_layer(net.plus(x, net.transpose(net.times(mixed, net.weights({32})), {0, 3, 1, 2})));
}

VERIFY(Block, DetectorHead) {
  std::vector<ValueId> levels;
  for (const int64_t side : {8, 4}) {
    levels.push_back(net.reshape(net.conv(net.features({2, 16, side, side}), {.channels = 14}), {2, 14, side * side}));
  }
  net.output(decode_boxes(net, net.concat(levels, 2)));
}

VERIFY(Block, DetectorTail) {
  // Whole numbers, so that every precision ranks the scores alike.
  const ValueId logits = net.cast(net.input_within({2, 14, 333}, -2000, 0, DType::I32), DType::F32);
  net.output(best_detections(net, decode_boxes(net, net.times(logits, net.scalar(1.0 / 256))), 30));
  net.fp32_only = true;
}

// As a GridSample prepares its corners: small Maps that build on each other, and that many elements read.
VERIFY(Block, WeightsOfCorners) {
  const Size points = 600;
  const ValueId x = net.input({points, 1}), y = net.input({points, 1}), pixels = net.input({points, 64});
  const ValueId left = net.sigmoid(net.times(x, y)), top = net.sigmoid(net.minus(y, x));
  const ValueId upper = net.times(left, top), lower = net.times(left, net.minus(x, top));
  const ValueId mirrored = net.times(upper, net.slice(lower, 0, points - 1, points, -1));
  for (const ValueId weight : {left, top, upper, lower, mirrored}) {
    net.output(net.times(pixels, weight));
  }
  net.output(lower);
}

VERIFY(Block, NormThatAProductAndItsResidualRead) {
  const ValueId normal = net.layer_norm(net.linear(net.input({40, 64}), 64));
  net.output(net.plus(net.linear(net.gelu(net.linear(normal, 128)), 64), normal));
}

VERIFY(Block, QuantizedAttention) {
  net.output(quantized_attention(net, net.input({1, 37, 64})));
  net.least_tolerance = 5e-2;
}

VERIFY(Block, QuantizedModel) {
  const auto rounded = [&](ValueId x, double scale, double zero) { return on_grid(net, x, scale, zero, DType::U8); };
  const ValueId x = rounded(net.input({1, 16, 7, 9}), 1.0 / 127, 128);
  const ValueId first = rounded(net.conv(x, {.channels = 32, .kernel = 3}), 1.0 / 100, 0);
  const ValueId second = rounded(net.conv(first, {.channels = 32}), 1.0 / 50, 120);
  net.output(net.conv(rounded(net.plus(first, second), 1.0 / 40, 90), {.channels = 8}));
  net.least_tolerance = 5e-2;
}

}  // namespace
}  // namespace pn::test
