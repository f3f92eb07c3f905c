// Every primitive but the products, at odd sizes and through strides.
#include "verify/harness.h"

namespace pn::test {
namespace {

using op::Combine;

VERIFY(Map, Unary) {
  const ValueId x = net.input_within({3, 37}, -0.9, 0.9);
  for (int function = int(Fn::Neg); function <= int(Fn::HardSwish); ++function) {
    const bool needs_large = Fn(function) == Fn::Sqrt || Fn(function) == Fn::Log || Fn(function) == Fn::Acosh;
    if (!needs_large) net.output(net.apply(Fn(function), {x}));
  }
  const ValueId large = net.input_within({41}, 1.5, 90);
  for (const Fn function : {Fn::Sqrt, Fn::Log, Fn::Acosh}) net.output(net.apply(function, {large}));
}

VERIFY(Map, ActivationsFarFromZero) {
  const ValueId x = net.input_within({257}, -200, 200);
  for (const Fn function : {Fn::Sigmoid, Fn::Silu, Fn::Tanh, Fn::Softplus, Fn::Gelu, Fn::GeluTanh, Fn::Erf}) {
    net.output(net.apply(function, {x}));
  }
}

VERIFY(Map, BinaryWithBroadcasts) {
  const ValueId a = net.input_within({2, 1, 5, 7}, 0.5, 3);
  const ValueId b = net.input_within({3, 1, 7}, 0.5, 2);
  for (const Fn function : {Fn::Add, Fn::Sub, Fn::Mul, Fn::Div, Fn::Pow, Fn::Min, Fn::Max, Fn::Less, Fn::LessEqual}) {
    net.output(net.apply(function, {a, b}));
  }
  net.output(net.apply(Fn::Select, {net.input({5, 1}, DType::Bool), a, b}));
}

VERIFY(Map, Integers) {
  for (const DType type : {DType::I8, DType::I32, DType::I64}) {
    const ValueId a = net.input_within({53}, -100, 100, type);
    const ValueId b = net.input_within({53}, -4, 4, type);
    std::vector<ValueId> results{net.apply(Fn::Abs, {a}), net.apply(Fn::Not, {a})};
    for (const Fn function : {Fn::Mul, Fn::Div, Fn::Mod, Fn::Rem, Fn::Max, Fn::Xor}) {
      results.push_back(net.apply(function, {a, b}));
    }
    net.output(net.concat(results, 0));
  }
}

VERIFY(Map, Casts) {
  const ValueId x = net.input_within({67}, -300, 300);
  for (const DType type : {DType::F16, DType::BF16, DType::F64, DType::I8, DType::U8, DType::I64, DType::Bool}) {
    net.output(net.cast(net.cast(x, type), DType::F32));
  }
  net.fp32_only = true;
}

VERIFY(Map, NanAndInfinity) {
  const ValueId zero_or_one = net.cast(net.input({64}, DType::Bool), DType::F32);
  const ValueId special = net.over(net.cast(net.input({64}, DType::Bool), DType::F32), zero_or_one);
  for (const Fn function : {Fn::IsNan, Fn::IsInf, Fn::Relu, Fn::Sigmoid}) net.output(net.apply(function, {special}));
  net.output(net.apply(Fn::Min, {zero_or_one, special}));
  net.output(net.add(op::Reduce{Combine::Max, {1}}, {net.reshape(special, {32, 2})}));
}

VERIFY(Map, QuantizeAndBack) {
  const ValueId scale = net.scalar(1.0 / 256);
  const ValueId zero = net.scalar(100, DType::U8);
  const ValueId steps = net.apply(Fn::Quantize, {net.input({5, 13}), scale, zero});
  net.output(steps);
  net.output(net.apply(Fn::Dequantize, {steps, scale, zero}));
}

VERIFY(Terminals, InputConstantAndRepeat) {
  const ValueId x = net.input({4, 3});
  const ValueId y = net.relu(x);
  for (const ValueId value : {x, y, y, net.weights({5}), net.reshape(y, {12})}) net.output(value);
  net.input({2});
}

VERIFY(Terminals, ScalarAndEmpty) {
  net.output(net.relu(net.input({})));
  const ValueId empty = net.input({2, 0, 3});
  net.output(net.sigmoid(empty));
  net.output(net.concat({empty, net.input({2, 2, 3})}));
  net.output(net.add(op::Reduce{Combine::Sum, {1}}, {empty}));
}

VERIFY(Views, TransposeThenReshape) {
  net.output(net.reshape(net.transpose(net.input({2, 3, 5, 7}), {2, 0, 3, 1}), {10, 21}));
  net.output(net.transpose(net.input({67, 130}), {1, 0}));
}

VERIFY(Views, SlicesForwardAndBack) {
  const ValueId x = net.input({3, 11, 9});
  net.output(net.relu(net.slice(net.slice(x, 1, 1, 4, 3), 2, 8, 5, -2)));
  net.output(net.add(op::Broadcast{{2, 3, 11, 4}}, {net.slice(x, 2, 3, 1)}));
}

VERIFY(Views, ChannelShuffle) {
  const ValueId grouped = net.reshape(net.features({2, 24, 5, 7}), {2, 2, 12, 5, 7});
  net.output_through_layer(net.reshape(net.transpose(grouped, {0, 2, 1, 3, 4}), {2, 24, 5, 7}));
}

VERIFY(Views, PixelShuffle) {
  const ValueId blocks = net.reshape(net.features({1, 18, 5, 4}), {1, 2, 3, 3, 5, 4});
  net.output(net.reshape(net.transpose(blocks, {0, 1, 4, 2, 5, 3}), {1, 2, 15, 12}));
}

VERIFY(Concat, EveryAxis) {
  const ValueId a = net.input({2, 3, 5});
  const ValueId b = net.relu(net.input({2, 3, 5}));
  for (int64_t axis = 0; axis < 3; ++axis) net.output(net.concat({a, b, a}, axis));
}

VERIFY(Concat, OnePartInTwoPlaces) {
  const ValueId a = net.features({2, 16, 5, 5});
  const ValueId b = net.silu(net.conv(a, {.channels = 5}));
  net.output_through_layer(net.concat({a, b, a}));
  net.output_through_layer(net.concat({b, net.concat({a, b})}));
}

VERIFY(Pad, EveryAxis) {
  net.output(net.add(op::Pad{{1, 0, 2}, {0, 3, 1}, -2.5}, {net.transpose(net.input({5, 2, 3}), {1, 2, 0})}));
  const ValueId padded = net.add(op::Pad{{0, 0, 1, 0}, {0, 0, 2, 1}, 1}, {net.features({1, 16, 5, 6})});
  net.output(net.conv(padded, {.channels = 8, .kernel = 3}));
}

VERIFY(Upsample, UnevenFactors) { net.output(net.add(op::Upsample{{1, 2, 3, 1}}, {net.input({2, 3, 5, 7})})); }

VERIFY(Gather, RowsAndColumns) {
  const ValueId indices = net.input_within({2, 5}, -7, 6, DType::I64);
  net.output(net.add(op::Gather{0}, {net.weights({7, 40}), indices}));
  net.output(net.add(op::Gather{1}, {net.input({3, 7, 3}), indices}));
  net.output(net.add(op::Gather{2}, {net.features({1, 8, 7, 3}), net.weights({9}, 0, 6, DType::I32)}));
}

VERIFY(Gather, Elements) {
  const ValueId data = net.transpose(net.input({9, 4, 3}), {2, 0, 1});
  net.output(net.add(op::GatherElements{1}, {data, net.input_within({2, 13, 4}, -9, 8, DType::I64)}));
}

VERIFY(Scatter, WithRepeatedIndices) {
  const std::vector<ValueId> operands{net.input({5, 6}), net.input_within({9, 4}, -5, 4, DType::I64),
                                      net.input({9, 4})};
  for (const Combine combine : {Combine::Replace, Combine::Sum, Combine::Product, Combine::Max, Combine::Min}) {
    net.output(net.add(op::Scatter{0, combine}, operands));
  }
}

VERIFY(Reduce, EveryCombine) {
  const ValueId x = net.input_within({3, 5, 7}, 0.5, 1.5);
  for (const Combine combine : {Combine::Sum, Combine::Mean, Combine::Product, Combine::Max, Combine::Min}) {
    net.output(net.add(op::Reduce{combine, {0, 2}}, {x}));
  }
  net.output(net.add(op::Reduce{Combine::Sum, {1}}, {net.input_within({4, 33, 3}, -1000, 1000, DType::I64)}));
}

VERIFY(Reduce, LongRowsAndColumns) {
  const ValueId x = net.input_within({3, 5003}, 0, 2);
  net.output(net.add(op::Reduce{Combine::Sum, {1}}, {x}));
  net.output(net.add(op::Reduce{Combine::Mean, {0, 1}}, {x}));
  net.output(net.add(op::Reduce{Combine::Max, {0}}, {net.reshape(x, {5003, 3})}));
}

VERIFY(Reduce, FewRowsOfLargeImages) {
  const ValueId x = net.features({1, 24, 60, 52});
  net.output(net.add(op::Reduce{Combine::Mean, {2, 3}}, {x}));
  net.output(net.add(op::Reduce{Combine::Max, {1}}, {net.reshape(x, {2, 37440})}));
  net.output_through_layer(net.reshape(net.add(op::Normalize{2}, {net.reshape(x, {1, 3, 24960})}), {1, 24, 60, 52}));
}

VERIFY(Reduce, ArgExtremeWithTies) {
  const ValueId x = net.cast(net.input_within({4, 71, 3}, 0, 9, DType::I32), DType::F32);
  net.output(net.add(op::ArgExtreme{1, true, false}, {x}));
  net.output(net.add(op::ArgExtreme{1, false, true}, {x}));
  net.output(net.add(op::ArgExtreme{2, true, true}, {x}));
}

VERIFY(Accumulate, BothWays) {
  const ValueId x = net.input_within({3, 70, 2}, 0.9, 1.1);
  net.output(net.add(op::Accumulate{1}, {x}));
  net.output(net.add(op::Accumulate{1, Combine::Product, true, true}, {x}));
  net.output(net.add(op::Accumulate{2, Combine::Sum, true, false}, {x}));
}

VERIFY(Softmax, EveryAxis) {
  const ValueId x = net.input_within({3, 16, 45}, -8, 8);
  for (int64_t axis = 0; axis < 3; ++axis) net.output(net.add(op::Softmax{axis, axis == 1}, {x}));
  net.output(net.softmax(net.input_within({2, 3001}, 90, 100)));
}

VERIFY(Normalize, ShortAndLongRows) {
  net.output(net.layer_norm(net.input({2, 5, 768})));
  net.output(net.add(op::Normalize{1, 1e-3, false}, {net.input({3, 7, 5})}));
  net.output(net.add(op::Normalize{1}, {net.input_within({2, 9001}, 50, 52)}));
  net.slack = 3;
}

/// As exporters write it, with a scale, a shift for each image and an activation.
ValueId group_norm(Case& net, ValueId x, int64_t groups, bool centred = true) {
  const Shape shape = net.shape(x);
  Shape per_channel(shape.size(), 1);
  per_channel[1] = shape[1];
  const ValueId flat = net.reshape(x, {shape[0], groups, element_count(shape) / (shape[0] * groups)});
  const ValueId scaled =
      net.times(net.reshape(net.add(op::Normalize{2, 1e-5, centred}, {flat}), shape), net.weights(per_channel));
  per_channel[0] = shape[0];
  return net.silu(net.plus(scaled, net.input(per_channel)));
}

VERIFY(Pixels, GroupNorms) {
  net.output_through_layer(group_norm(net, net.features({2, 40, 37, 41}), 4));
  net.output_through_layer(group_norm(net, net.features({1, 64, 9, 11}), 1));
  net.output(group_norm(net, net.features({3, 18, 50}), 6, false));
}

VERIFY(Pixels, TwoNormsMeetInOneMap) {
  const ValueId x = net.features({1, 32, 8, 9});
  const auto normal = [&](int64_t groups) {
    return net.reshape(net.add(op::Normalize{2}, {net.reshape(x, {1, groups, 32 * 72 / groups})}), net.shape(x));
  };
  net.output_through_layer(net.times(net.plus(normal(2), normal(32)), net.weights({9})));
  net.output_through_layer(net.minus(normal(4), normal(8)));
}

VERIFY(Pixels, InstanceNormOfAVolume) {
  const ValueId x = net.features({2, 24, 9, 12, 13});
  net.output_through_layer(net.relu(net.plus(net.add(op::Normalize{2}, {x}), x)));
}

VERIFY(Pixels, LargeMeanKeepsItsVariance) {
  const ValueId x = net.pool(net.input_within({1, 8, 70, 70}, 1000, 1002), Combine::Max, 1);
  net.output(net.add(op::Normalize{2}, {x}));
  net.output(group_norm(net, x, 2));
  net.fp32_only = true;
  net.slack = 10;
}

VERIFY(Pixels, GlobalPoolings) {
  for (const ValueId x : {net.features({2, 24, 61, 67}), net.features({3, 37, 5, 4})}) {
    for (const Combine combine : {Combine::Mean, Combine::Max}) {
      net.output(net.sigmoid(net.add(op::Reduce{combine, {2, 3}}, {x})));
    }
  }
}

VERIFY(Normalize, GroupsOfChannels) {
  const ValueId groups = net.add(op::Normalize{2}, {net.reshape(net.features({2, 16, 5, 7}), {2, 4, 140})});
  net.output_through_layer(net.silu(net.times(net.reshape(groups, {2, 16, 5, 7}), net.weights({16, 1, 1}))));
}

void output_top(Case& net, ValueId x, const op::TopK& top) {
  const ValueId values = net.add(top, {x});
  net.output(values);
  net.output(values + 1);
}

VERIFY(TopK, SmallWithTies) {
  const ValueId x = net.input_within({3, 37, 2}, -5, 5, DType::I32);
  output_top(net, x, {1, 5, false});
  output_top(net, net.cast(x, DType::F32), {1, 37, true});
}

VERIFY(TopK, DetectorSized) { output_top(net, net.input({2, 8400}), {1, 300}); }
// A cluster's first bound is of no use where one block holds all the best.
VERIFY(TopK, UnevenlySpread) {
  Tensor bonus(DType::F32, {12288});
  for (int64_t i = 0; i < bonus.count(); ++i) bonus.set_real(i, i / 32 % 8 == 3 ? 5 : 0);
  output_top(net, net.plus(net.input({2, 12288}), net.add_constant(bonus)), {1, 200});
  output_top(net, net.input_within({1, 20000}, -9, 9, DType::I32), {1, 300, false});
}
VERIFY(TopK, LargeK) { output_top(net, net.input({1, 24000}), {1, 5000}); }
VERIFY(TopK, AllEqual) { output_top(net, net.relu(net.input_within({1, 3000}, -2, -1)), {1, 100}); }

VERIFY(Pool, EveryCombine) {
  const ValueId x = net.features({2, 24, 9, 7});
  for (const Combine combine : {Combine::Max, Combine::Mean, Combine::Sum}) {
    net.output_through_layer(net.pool(x, combine, 3, 2));
  }
}

VERIFY(Pool, DilatedAndLopsided) {
  const ValueId x = net.input_within({1, 3, 11, 8}, -3, -1);
  for (const Combine combine : {Combine::Max, Combine::Mean}) {
    net.output(net.add(op::Pool{combine, {3, 2}, {{2, 1}, {2, 1}, {1, 0}, {2, 1}}}, {x}));
  }
  net.output(net.pool(net.input({2, 5, 19}), Combine::Max, 4, 3));
  net.output(net.pool(net.input({1, 2, 5, 6, 7}), Combine::Mean, 3, 2));
}

VERIFY(Suppress, TwoImages) {
  const ValueId corners = net.cast(net.input_within({2, 150, 2}, 0, 24, DType::I32), DType::F32);
  const ValueId sizes = net.cast(net.input_within({2, 150, 2}, 8, 16, DType::I32), DType::F32);
  const ValueId boxes = net.concat({corners, net.plus(corners, sizes)}, 2);
  net.output(net.add(op::Suppress{0.4321}, {boxes, net.input_within({2, 150}, 0, 2, DType::I64)}));
}

}  // namespace
}  // namespace pn::test
