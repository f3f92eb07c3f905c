// Parts of real networks, spelled out as their exporters write them.
#pragma once

#include "support/net.h"

namespace pn::test {

inline ValueId batch_norm(Net& net, ValueId x) {
  Shape channels(net.sizes(x).size() - 1, 1);
  channels[0] = net.sizes(x)[1].number();
  const ValueId centred = net.minus(x, net.weights(channels));
  const ValueId normal = net.over(centred, net.apply(Fn::Sqrt, {net.weights(channels, 0.5, 2)}));
  const ValueId scaled = net.times(normal, net.weights(channels, 0.5, 1.5));
  return net.plus(scaled, net.weights(channels));
}

inline ValueId hard_swish(Net& net, ValueId x) {
  const ValueId raised = net.apply(Fn::Max, {net.plus(x, net.scalar(3)), net.scalar(0)});
  const ValueId gated = net.times(x, net.apply(Fn::Min, {raised, net.scalar(6)}));
  return net.over(gated, net.scalar(6));
}

/// Quantize, then Dequantize.
inline ValueId on_grid(Net& net, ValueId x, double scale, double zero, DType type) {
  const ValueId step = net.scalar(scale);
  const ValueId origin = net.scalar(zero, type);
  return net.apply(Fn::Dequantize, {net.apply(Fn::Quantize, {x, step, origin}), step, origin});
}

/// Self-attention over normalised tokens [1, T, 64], with a Q/DQ pair wherever a quantiser puts one.
inline ValueId quantized_attention(Net& net, ValueId tokens) {
  const Size length = net.sizes(tokens)[1];
  const auto rounded = [&](ValueId x, double scale) { return on_grid(net, x, scale, 128, DType::U8); };
  const ValueId rows = rounded(net.reshape(net.layer_norm(tokens), {length, 64}), 1.0 / 32);
  const auto heads = [&](Shape order) {
    return net.transpose(net.reshape(rounded(net.linear(rows, 64), 1.0 / 24), {1, length, 2, 32}), std::move(order));
  };
  const ValueId queries = heads({0, 2, 1, 3}), keys = heads({0, 2, 3, 1});
  const ValueId scores = rounded(net.times(net.matmul(queries, keys), net.scalar(0.2)), 1.0 / 20);
  const ValueId weights = on_grid(net, net.softmax(scores), 1.0 / 4096, 0, DType::U8);  // It clips many.
  const ValueId mixed = net.transpose(net.matmul(weights, heads({0, 2, 1, 3})), {0, 2, 1, 3});
  return net.linear(rounded(net.reshape(mixed, {length, 64}), 1.0 / 100), 64);
}

inline ValueId space_to_depth(Net& net, ValueId x) {
  std::vector<ValueId> phases;
  for (const int64_t phase : {0, 1, 2, 3}) {
    const ValueId rows = net.slice(x, 2, phase % 2, net.sizes(x)[2] / 2, 2);
    phases.push_back(net.slice(rows, 3, phase / 2, net.sizes(x)[3] / 2, 2));
  }
  return net.concat(phases);
}

/// Self-attention over [B, S, C], with separate projections.
inline ValueId token_attention(Net& net, ValueId x, int64_t heads, ValueId mask = kNone) {
  const Sizes shape = net.sizes(x);
  const int64_t channels = shape[2].number();
  const int64_t width = channels / heads;
  const auto project = [&](Shape order) {
    return net.transpose(net.reshape(net.linear(x, channels), {shape[0], shape[1], heads, width}), std::move(order));
  };
  const ValueId queries = project({0, 2, 1, 3});
  const ValueId products = net.matmul(queries, project({0, 2, 3, 1}));
  ValueId scores = net.over(products, net.scalar(std::sqrt(width)));
  if (mask != kNone) scores = net.plus(scores, mask);
  const ValueId weights = net.softmax(scores);
  const ValueId mixed = net.matmul(weights, project({0, 2, 1, 3}));
  return net.linear(net.reshape(net.transpose(mixed, {0, 2, 1, 3}), shape), channels);
}

/// Self-attention over [N, C, H, W], with the channels first throughout and a convolution of the values added.
inline ValueId image_attention(Net& net, ValueId x, int64_t heads) {
  const Sizes shape = net.sizes(x);
  const int64_t channels = shape[1].number();
  const int64_t width = channels / heads;
  const ValueId all =
      net.reshape(net.conv(x, {.channels = 2 * channels}), {shape[0], heads, 2 * width, shape[2] * shape[3]});
  const ValueId queries = net.transpose(net.slice(all, 2, 0, width / 2), {0, 1, 3, 2});
  const ValueId values = net.slice(all, 2, width, width);
  const ValueId products = net.matmul(queries, net.slice(all, 2, width / 2, width / 2));
  const ValueId weights = net.softmax(net.times(products, net.scalar(1 / std::sqrt(width / 2))));
  const ValueId mixed = net.reshape(net.matmul(values, net.transpose(weights, {0, 1, 3, 2})), shape);
  const ValueId local = net.conv(net.reshape(values, shape), {.channels = channels, .kernel = 3, .groups = channels});
  return net.plus(x, net.conv(net.plus(mixed, local), {.channels = channels}));
}

/// From [B, 4 + classes, anchors] of distances and logits to [B, anchors, 4 + classes] of corners and scores.
inline ValueId decode_boxes(Net& net, ValueId head) {
  const Sizes shape = net.sizes(head);
  const auto table = [&](Shape rows, double low, double high) {
    rows.push_back(shape[2].high());
    const ValueId all = net.weights(rows, low, high);
    return shape[2].is_number() ? all : net.slice(all, std::ssize(rows) - 1, 0, shape[2]);
  };
  const ValueId anchors = table({1, 2}, 0, 80);
  const ValueId corners =
      net.concat({net.minus(anchors, net.slice(head, 1, 0, 2)), net.plus(anchors, net.slice(head, 1, 2, 2))});
  const ValueId boxes = net.times(corners, table({1}, 8, 32));
  return net.transpose(net.concat({boxes, net.sigmoid(net.slice(head, 1, 4, shape[1] - 4))}), {0, 2, 1});
}

/// The best `count` pairs of an anchor and a class, as [B, count, 6].
inline ValueId best_detections(Net& net, ValueId decoded, int64_t count) {
  const Size batch = net.sizes(decoded)[0];
  const int64_t classes = net.sizes(decoded)[2].number() - 4;
  const auto rows = [&](ValueId table, ValueId positions) {
    const ValueId column = net.reshape(positions, {batch, count, 1});
    return net.add(op::GatherElements{1},
                   {table, net.add(op::Broadcast{{batch, count, net.sizes(table)[2]}}, {column})});
  };
  const ValueId scores = net.slice(decoded, 2, 4, classes);
  const ValueId best = net.add(op::Reduce{op::Combine::Max, {2}}, {scores});
  const ValueId anchors = net.add(op::TopK{1, count}, {net.reshape(best, {batch, net.sizes(best)[1]})}) + 1;
  const ValueId top = net.add(op::TopK{1, count}, {net.reshape(rows(scores, anchors), {batch, count * classes})});
  const ValueId divisor = net.scalar(classes, DType::I64);
  const ValueId winners = net.add(op::GatherElements{1}, {anchors, net.over(top + 1, divisor)});
  const ValueId labels = net.cast(net.apply(Fn::Mod, {top + 1, divisor}), DType::F32);
  return net.concat({rows(net.slice(decoded, 2, 0, 4), winners), net.reshape(top, {batch, count, 1}),
                     net.reshape(labels, {batch, count, 1})},
                    2);
}

}  // namespace pn::test
