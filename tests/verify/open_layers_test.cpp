// Products and the blocks of real networks, with open batches, lengths and sides.
#include "support/blocks.h"
#include "verify/harness.h"

namespace pn::test {
namespace {

ValueId open_image(Case& net, int64_t channels, int64_t multiple = 1) {
  return net.features(
      {net.open(1, 2), channels, multiple * net.open(1, 10 / multiple), multiple * net.open(1, 18 / multiple)});
}

ValueId activated(Case& net, ValueId x, const ConvShape& form) { return net.silu(net.conv(x, form)); }

VERIFY(OpenConv, Pointwise) {
  net.output(activated(net, net.features({net.open(0, 2), 32, net.open(1, 9), net.open(1, 17)}), {.channels = 40}));
}

VERIFY(OpenConv, ThreeByThree) {
  net.output_through_layer(activated(net, open_image(net, 32), {.channels = 32, .kernel = 3}));
}

VERIFY(OpenConv, StemAndStrides) {
  const ValueId x = net.input({net.open(1, 2), 3, net.open(1, 20), net.open(1, 37)});
  const ValueId stem = activated(net, x, {.channels = 16, .kernel = 3, .stride = 2});
  net.output(net.conv(stem, {.channels = 24, .kernel = 3, .stride = 2}));
  net.output(net.conv(stem, {.channels = 8, .stride = 2}));
}

VERIFY(OpenConv, DepthwiseGroupedAndDilated) {
  const ValueId x = open_image(net, 32);
  net.output_through_layer(activated(net, x, {.channels = 32, .kernel = 3, .groups = 32}));
  net.output(net.conv(x, {.channels = 32, .kernel = 5, .stride = 2, .groups = 32}));
  net.output(net.conv(x, {.channels = 16, .kernel = 3, .groups = 4, .dilation = 2}));
}

VERIFY(OpenConv, UnpaddedAndPatches) {
  net.output(net.conv(net.input({1, 5, net.open(3, 11), net.open(3, 19)}), {.channels = 7, .kernel = 3, .pad = 0}));
  const ValueId picture = net.input({net.open(1, 2), 3, 4 * net.open(1, 4), net.open(4, 23)});
  net.output(net.conv(picture, {.channels = 32, .kernel = 4, .stride = 4, .pad = 0}));
}

VERIFY(OpenConv, SoundAndVolumes) {
  net.output(
      activated(net, net.features({net.open(1, 2), 16, net.open(1, 130)}), {.channels = 24, .kernel = 5, .stride = 2}));
  net.output(net.conv(net.input({1, 4, net.open(1, 4), 3, net.open(1, 7)}), {.channels = 8, .kernel = 3}));
}

VERIFY(OpenConv, Transposed) {
  const ValueId x = open_image(net, 16);
  net.output_through_layer(net.relu(net.conv_transpose(x, {.channels = 16, .kernel = 2, .stride = 2})));
  net.output(net.conv_transpose(x, {.channels = 3, .kernel = 3, .stride = 2}));
  net.output(net.conv_transpose(x, {.channels = 16, .kernel = 4, .stride = 2, .groups = 16}));
}

VERIFY(OpenMatMul, Weights) {
  const ValueId x = net.input({net.open(0, 2), net.open(1, 130), 48});
  net.output(net.plus(x, net.linear(net.gelu(net.linear(x, 72)), 48)));
  net.output(net.linear(x, 5));
}

VERIFY(OpenMatMul, EveryExtent) {
  const Size batch = net.open(1, 3);
  const Size depth = net.open(0, 40);
  const Size columns = net.open(1, 70);
  const ValueId a = net.input({batch, net.open(1, 35), depth});
  net.output(net.matmul(a, net.input({batch, depth, columns})));
  net.output(net.relu(net.matmul(a, net.transpose(net.input({columns, depth}), {1, 0}))));
  net.output(net.matmul(net.weights({24, 16}), net.input({batch, 16, columns})));
}

VERIFY(OpenAttention, CrossWithEachMask) {
  const Size batch = net.open(1, 2);
  const Size queries = net.open(1, 70);
  const Size keys = net.open(1, 130);
  const std::vector<ValueId> operands{net.input({batch, 2, queries, 32}), net.input({batch, 2, keys, 32}),
                                      net.input({batch, 2, keys, 32})};
  net.output(net.add(op::Attention{0.3}, operands));
  for (const Sizes& mask : {Sizes{batch, 1, 1, keys}, Sizes{queries, keys}}) {
    net.output(net.add(op::Attention{0.3}, {operands[0], operands[1], operands[2], net.input_within(mask, -6, 0)}));
  }
}

VERIFY(OpenAttention, GroupedHeadsOverAGrowingCache) {
  const Size batch = net.open(1, 2);
  const Size past = net.open(0, 40);
  const Size fresh = net.open(1, 9, 1);
  const Size all = past + fresh;
  const ValueId queries = net.input({batch, 6, fresh, 16});
  const ValueId places = net.reshape(net.add(op::Count{past, 1, fresh}, {}), {1, 1, fresh, 1});
  const auto cached = [&] {
    const ValueId room = net.add(op::Pad{Sizes(4, 0), {0, 0, fresh, 0}}, {net.input({batch, 2, past, 16})});
    const Sizes written{batch, 2, fresh, 16};
    const ValueId cache =
        net.add(op::Scatter{2}, {room, net.add(op::Broadcast{written}, {places}), net.input(written)});
    net.output(cache);
    const ValueId repeated =
        net.add(op::Broadcast{{batch, 2, 3, all, 16}}, {net.reshape(cache, {batch, 2, 1, all, 16})});
    return net.reshape(repeated, {batch, 6, all, 16});
  };
  const ValueId keys = cached();
  const ValueId values = cached();
  net.output(net.add(op::Attention{0.3}, {queries, keys, values}));
  for (const Sizes& mask :
       {Sizes{batch, 1, 1, all}, Sizes{fresh, all}, Sizes{6, 1, all}, Sizes{batch, 6, fresh, all}}) {
    net.output(net.add(op::Attention{0.3}, {queries, keys, values, net.input_within(mask, -6, 0)}));
  }
}

VERIFY(OpenAttention, CausalOverACache) {
  const Size past = net.open(0, 65);
  const Size fresh = net.open(1, 9, 1);
  const ValueId queries = net.input({1, 2, fresh, 16});
  const auto cached = [&] { return net.concat({net.input({1, 2, past, 16}), net.input({1, 2, fresh, 16})}, 2); };
  const ValueId keys = cached();
  const ValueId places = net.reshape(net.add(op::Count{past, 1, fresh}, {}), {fresh, 1});
  const ValueId seen = net.apply(Fn::LessEqual, {net.add(op::Count{0, 1, past + fresh}, {}), places});
  const ValueId scores = net.matmul(queries, net.transpose(keys, {0, 1, 3, 2}));
  net.output(net.matmul(net.softmax(net.apply(Fn::Select, {seen, scores, net.scalar(-INFINITY)})), cached()));
  net.output(keys);
}

VERIFY(OpenBlock, Encoder) {
  const Size batch = net.open(1, 2);
  const Size length = net.open(1, 66);
  const ValueId words =
      net.add(op::Gather{0}, {net.weights({50, 64}), net.input_within({batch, length}, 0, 49, DType::I64)});
  const ValueId places = net.add(op::Gather{0}, {net.weights({70, 64}), net.add(op::Count{0, 1, length}, {})});
  ValueId x = net.layer_norm(net.plus(words, places));
  x = net.layer_norm(net.plus(x, token_attention(net, x, 2, net.input_within({batch, 1, 1, length}, -4, 0))));
  net.output(net.layer_norm(net.plus(x, net.linear(net.gelu(net.linear(x, 96)), 64))));
  net.slack = 2;
}

VERIFY(OpenBlock, ImageAttention) { net.output(image_attention(net, open_image(net, 64), 2)); }

VERIFY(OpenBlock, SplitBottleneckConcat) {
  const ValueId both = open_image(net, 32);
  const ValueId half = net.slice(both, 1, 16, 16);
  const ConvShape form{.channels = 16, .kernel = 3};
  const ValueId sum = net.plus(half, activated(net, activated(net, half, form), form));
  net.output(activated(net, net.concat({net.slice(both, 1, 0, 16), half, sum}), {.channels = 32}));
}

VERIFY(OpenBlock, SeparableWithSqueezeAndExcite) {
  const ValueId x = open_image(net, 32);
  const ValueId spread = hard_swish(net, batch_norm(net, net.conv(x, {.channels = 32, .kernel = 3, .groups = 32})));
  const ValueId pooled = net.add(op::Reduce{op::Combine::Mean, {2, 3}}, {spread});
  const ValueId gate = net.sigmoid(net.conv(net.relu(net.conv(pooled, {.channels = 8})), {.channels = 32}));
  net.output(net.plus(x, net.conv(net.times(spread, gate), {.channels = 32})));
}

VERIFY(OpenBlock, PyramidUpsampleAndJoin) {
  const ValueId fine = open_image(net, 16, 2);
  std::vector<ValueId> levels{activated(net, fine, {.channels = 16, .kernel = 3, .stride = 2})};
  for (int i = 0; i < 2; ++i) levels.push_back(net.pool(levels.back(), op::Combine::Max, 5));
  const ValueId coarse = activated(net, net.concat(levels), {.channels = 16});
  net.output(activated(net, net.concat({net.add(op::Upsample{{1, 1, 2, 2}}, {coarse}), fine}), {.channels = 24}));
  net.output(net.conv(space_to_depth(net, fine), {.channels = 8}));
}

VERIFY(OpenBlock, DetectorHead) {
  const ValueId fine = net.features({net.open(1, 2), 16, 2 * net.open(1, 5), 2 * net.open(2, 6)});
  std::vector<ValueId> levels;
  for (const int64_t stride : {1, 2}) {
    const ValueId map = net.conv(fine, {.channels = 12, .kernel = 3, .stride = stride});
    levels.push_back(net.reshape(map, {net.sizes(map)[0], 12, net.sizes(map)[2] * net.sizes(map)[3]}));
  }
  net.output(best_detections(net, decode_boxes(net, net.concat(levels, 2)), 6));
  net.fp32_only = true;
}

VERIFY(OpenMatMul, LongSumsOfFewResults) {
  net.output(net.linear(net.input({net.open(1, 3), net.open(1, 6), 16384}), 8));
}

}  // namespace
}  // namespace pn::test
