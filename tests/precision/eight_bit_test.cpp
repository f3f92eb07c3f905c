#include "precision/calibrators.h"
#include "precision/typed.h"
#include "precision/weights.h"
#include "support/random_graph.h"

namespace pn::test {
namespace {

using precision::Calibrator;

/// What back ends are promised about each layer with 8-bit weights.
void expect_sound_layers(const Graph& graph, bool zero_points) {
  for (const Node& node : graph.nodes) {
    if ((!node.as<op::Conv>() && !node.as<op::MatMul>()) || graph[node.inputs[1]].type != DType::I8) continue;
    const Value& input = graph[node.inputs[0]];
    const Quantization weights = graph[node.inputs[1]].quantization.value_or(Quantization{});
    EXPECT_EQ(std::ssize(weights.scales), graph[node.inputs[1]].shape[weights.axis]) << node.name;
    EXPECT_EQ(weights.zero_point, 0);
    EXPECT_EQ(input.type, zero_points ? DType::U8 : DType::I8) << node.name << "\n" << graph.text();
    EXPECT_EQ(input.quantization.value_or(Quantization{}).scales.size(), 1);
  }
}

TEST(Int8, ProducersWriteTheGridAndAConcatSharesIt) {
  Net net;
  const ValueId first = net.silu(net.conv(net.input({1, 3, 8, 8}), {.channels = 16, .kernel = 3}));
  const ValueId second = net.silu(net.conv(first, {.channels = 16, .kernel = 3}));
  const ValueId head = net.conv(net.concat({first, second}), {.channels = 7});
  net.output(decode_boxes(net, net.reshape(head, {1, 7, 64})));
  precision::Calibration calibration = calibrated(net);
  const Typed typed(net, Mode::Int8, &calibration);
  EXPECT_EQ(typed.layers(), "fp16 int8 int8");
  EXPECT_EQ(Typed(net, Mode::Int8, &calibration, "", {DType::BF16, DType::I8}).layers(), "bf16 int8 int8");
  EXPECT_EQ(Typed(net, Mode::Int8, &calibration, "-int8_fallback=fp32").layers(), "fp32 int8 int8");
  EXPECT_EQ(Typed(net, Mode::Int8, &calibration, "-int8_narrow_layers=on").layers(), "int8 int8 int8");
  EXPECT_EQ(typed.graph.nodes.size(), Typed(net, Mode::Fp32).graph.nodes.size());
  EXPECT_EQ(typed[first].quantization, typed[second].quantization);
  EXPECT_GT(typed[first].quantization.value_or(Quantization{}).zero_point, 0);
  EXPECT_EQ(typed[head].type, DType::F32) << "boxes and scores must not share a scale";
  for (const char* calibrator : {"least_error", "percentile", "minmax"}) {
    EXPECT_TRUE(Typed(net, Mode::Int8, &calibration, std::string("-int8_calibrator=") + calibrator).agrees(0.05));
  }
}

TEST(Int8, ATransformersResidualStreamStaysFloat) {
  Net net;
  const ValueId stream = net.layer_norm(net.linear(net.input({5, 8}), 32));
  net.output(net.plus(stream, net.linear(net.gelu(net.linear(stream, 32)), 32)));
  precision::Calibration calibration = calibrated(net);
  for (const auto& [route, type] : {std::pair{"-precision=int8", "int8"}, {"-precision=fp8", "fp8e4m3"}}) {
    const Typed typed(net, Mode::Auto, &calibration, route);
    EXPECT_EQ(typed.layers(), fmt::format("fp16 {0} {0}", type));
    EXPECT_EQ(typed[stream].type, DType::F16);
    EXPECT_TRUE(typed.agrees(0.2));
  }
}

TEST(Int8, WideGroupsRunInEightBitsAndNarrowOnesDoNot) {
  Net net;
  const ValueId wide = net.conv(net.input({1, 48, 6, 6}), {.channels = 48, .kernel = 3, .groups = 2});
  net.output(net.conv(net.relu(wide), {.channels = 48, .kernel = 3, .groups = 12}));
  precision::Calibration calibration = calibrated(net);
  const Typed typed(net, Mode::Int8, &calibration);
  EXPECT_EQ(typed.layers(), "int8 fp16");
  EXPECT_TRUE(typed.agrees(0.05));
}

TEST(Int8, RandomGraphsKeepTheContract) {
  for (uint64_t seed = 1; seed <= 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Net net(seed);
    RandomGraph::fill(net, seed);
    precision::Calibration calibration(precision::CalibrationData{1, [&](size_t) { return random_inputs(net); }});
    const bool zero_points = seed % 2 == 0;
    const Typed typed(net, Mode::Int8, &calibration, zero_points ? "" : "-int8_zero_points=off");
    expect_sound_layers(typed.graph, zero_points);
    EXPECT_TRUE(typed.agrees(0.3));
    EXPECT_TRUE(Typed(net, Mode::Fp16).agrees(1e-2));
  }
}

TEST(Int8, TheLayerThatHarmsMostIsSparedFirst) {
  Net net;
  ValueId x = net.input({16, 16});
  Tensor spike = Tensor::filled(DType::F32, {16}, 0);
  spike.set_real(3, 200);
  for (int layer = 0; layer < 4; ++layer) {
    // One channel of the third layer's input dwarfs the others, and takes the whole grid.
    if (layer == 2) x = net.plus(x, net.add_constant(spike));
    Tensor weights = random_tensor({16, 16}, layer, -0.4, 0.4);
    for (int column = 0; column < 16; ++column) weights.set_real(3 * 16 + column, 0);
    x = net.apply(Fn::Tanh, {net.matmul(x, net.add_constant(weights))});
  }
  net.output(x);
  precision::Calibration calibration = calibrated(net);
  EXPECT_FALSE(Typed(net, Mode::Int8, &calibration).agrees(0.1));
  const Typed typed(net, Mode::Int8, &calibration, "-low_precision_share=75");
  EXPECT_EQ(typed.layers(), "int8 int8 fp16 int8");
  EXPECT_THAT(typed.report.reasons.at(0).text, ::testing::HasSubstr("of the error of int8"));
  EXPECT_TRUE(typed.agrees(0.1));
}

TEST(Int8, BiasCorrectionKeepsTheMean) {
  Net net;
  const ValueId x = net.plus(net.input({1, 32, 16, 16}), net.scalar(20));
  net.output(net.add(op::Reduce{op::Combine::Mean, {2, 3}}, {net.conv(x, {.channels = 16})}));
  precision::Calibration calibration = calibrated(net);
  EXPECT_TRUE(Typed(net, Mode::Int8, &calibration, "-int8_calibrator=minmax").agrees(5e-4));
  EXPECT_FALSE(Typed(net, Mode::Int8, &calibration, "-int8_calibrator=minmax -int8_bias_correction=off").agrees(5e-4));
}

TEST(Int8, AQuantizedModelRunsOnItsOwnScalesWithoutData) {
  Net net;
  const auto layer = [&](ValueId x, double scale, double zero) {
    const ValueId steps = net.weights({4, 4, 1, 1}, -90, 90, DType::I8);
    const ValueId weights = net.apply(Fn::Dequantize, {steps, net.scalar(0.01), net.scalar(0, DType::I8)});
    const op::Conv conv{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}};
    return on_grid(net, net.add(conv, {x, weights, net.weights({4})}), scale, zero, DType::U8);
  };
  const ValueId first = layer(on_grid(net, net.input({1, 4, 6, 6}), 1.0 / 128, 0, DType::I8), 0.0123, 0);
  net.output(layer(net.pool(first, op::Combine::Max, 3), 0.031, 77));
  const Typed typed(net, Mode::Auto);
  EXPECT_EQ(typed.layers(), "int8 int8");
  expect_sound_layers(typed.graph, true);
  EXPECT_EQ(typed.graph[typed.graph.nodes[1].outputs[0]].quantization, (Quantization{.scales = {0.0123F}}));
  EXPECT_TRUE(typed.agrees(1e-6));
  const Typed symmetric(net, Mode::Auto, nullptr, "", {DType::I8});
  EXPECT_EQ(symmetric.layers(), "int8 fp32");
  EXPECT_TRUE(symmetric.agrees(1e-6));
}

TEST(Int8, AQuantizedShortcutIsStoredInBytes) {
  Net net;
  const ValueId x = on_grid(net, net.input({1, 4, 6, 6}), 1.0 / 128, 0, DType::I8);
  const auto layer = [&](int64_t kernel, double scale) {
    const ValueId steps = net.weights({4, 4, kernel, kernel}, -90, 90, DType::I8);
    const ValueId weights = net.apply(Fn::Dequantize, {steps, net.scalar(0.01), net.scalar(0, DType::I8)});
    const op::Conv conv{{{1, 1}, {1, 1}, Shape(2, kernel / 2), Shape(2, kernel / 2)}};
    return on_grid(net, net.add(conv, {x, weights, net.weights({4})}), scale, 128, DType::U8);
  };
  net.output(net.plus(layer(1, 0.0123), layer(3, 0.031)));
  const Typed typed(net, Mode::Auto);
  const auto sums_in_bytes = [&](const Node& node) {
    return node.as<op::Conv>() && typed.graph[node.outputs[0]].quantization;
  };
  EXPECT_EQ(std::ranges::count_if(typed.graph.nodes, sums_in_bytes), 1) << typed.graph.text();
  EXPECT_TRUE(typed.agrees(1e-6));
}

// A back end may compute such a Map where it is read, and then no store rounds it.
TEST(Int8, AMapThatOnlyAConcatReadsKeepsItsRounding) {
  Net net;
  const ValueId steps = net.weights({4, 4, 1, 1}, -90, 90, DType::I8);
  const ValueId weights = net.apply(Fn::Dequantize, {steps, net.scalar(0.01), net.scalar(0, DType::I8)});
  const ValueId x = on_grid(net, net.input({1, 4, 6, 6}), 1.0 / 128, 0, DType::I8);
  const ValueId sums = net.add(op::Conv{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}}, {x, weights, net.weights({4})});
  const ValueId coarse = on_grid(net, net.concat({sums, net.input({1, 4, 6, 6})}), 0.25, 128, DType::U8);
  net.output(net.concat({coarse, net.input({1, 8, 6, 6})}));
  const Typed typed(net, Mode::Auto);
  EXPECT_EQ(typed.layers(), "int8");
  EXPECT_THAT(typed.graph.text(), ::testing::HasSubstr("quantize($0, 0.25, 128)"));
}

TEST(Weights, EachChannelHasItsOwnScale) {
  const Tensor weights = Tensor::from_floats({3, 2}, {1000, 0, -333.3F, 0, 17.77F, 0});
  const auto rounded = precision::quantized(weights, 1, DType::I8);
  EXPECT_THAT(rounded.steps.integers(), ::testing::ElementsAre(127, 0, -42, 0, 2, 0));
  EXPECT_EQ(precision::quantized(weights, 1, DType::I8).steps.data(), rounded.steps.data());
  EXPECT_TRUE(close(precision::quantized(weights, 0, DType::I8).numbers(), weights));
}

TEST(Calibrators, AllButMinMaxClipALoneOutlier) {
  precision::Statistics statistics;
  for (uint64_t seed = 0; seed < 8; ++seed) statistics.add(random_tensor({60000}, seed, -0.25, 1));
  statistics.add(Tensor::from_floats({3}, {6, NAN, INFINITY}));
  const auto range = [&](Calibrator calibrator) { return calibrated_range(statistics, calibrator, DType::U8); };
  EXPECT_EQ(range(Calibrator::MinMax).high, 6);
  for (const Calibrator calibrator : {Calibrator::Percentile, Calibrator::Entropy, Calibrator::LeastError}) {
    EXPECT_NEAR(range(calibrator).low, -0.25, 1e-3);
    EXPECT_GT(range(calibrator).high, 0.98);
    EXPECT_LT(range(calibrator).high, 5.5);
  }
}

}  // namespace
}  // namespace pn::test
