#include "precision/typed.h"

namespace pn::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Half, NarrowsTheTrunkAndKeepsBoxesAndTerminals) {
  Net net;
  const ValueId features = net.silu(net.conv(net.input({1, 4, 5, 5}), {.channels = 8, .kernel = 3}));
  const ValueId head = net.conv(features, {.channels = 7});
  net.output(decode_boxes(net, net.reshape(head, {1, 7, 25})));
  for (const auto& [mode, type] : {std::pair{Mode::Fp16, DType::F16}, {Mode::Bf16, DType::BF16}}) {
    const Typed typed(net, mode);
    EXPECT_EQ(typed.layers(), fmt::format("{0} {0}", name_of(type)));
    EXPECT_EQ(typed[features].type, type);
    EXPECT_EQ(typed[head].type, DType::F32);
    EXPECT_EQ(typed.graph.input_ports(), net.input_ports());
    EXPECT_EQ(typed.graph.output_ports(), net.output_ports());
    EXPECT_TRUE(typed.agrees(type == DType::F16 ? 1e-3 : 1e-2));
  }
}

TEST(Half, OnlyLargeTablesThatScaleActivationsAreNarrowed) {
  Net net;
  const ValueId x = net.linear(net.input({128, 64}), 64);
  const ValueId cosines = net.weights({128, 64}), offsets = net.weights({128, 64});
  const ValueId gains = net.weights({128, 64}, -3, 3), scales = net.weights({64});
  net.output(net.linear(net.plus(net.times(net.times(net.times(x, cosines), gains), scales), offsets), 64));
  for (const ValueId table : {cosines, offsets, gains, scales}) net[table].name = fmt::format("table{}", table);
  const Typed typed(net, Mode::Fp16);
  EXPECT_EQ(typed[cosines].type, DType::F16);
  for (const ValueId kept : {offsets, gains, scales}) EXPECT_EQ(typed[kept].type, DType::F32);
  EXPECT_TRUE(typed.agrees(2e-3));
}

TEST(Half, DecomposedLayerNormSurvivesAValueOf300) {
  Net net;
  const ValueId x = net.plus(net.input({4, 32}), net.linear(net.input({4, 8}), 32));
  net.output(net.linear(net.layer_norm(x), 8));
  precision::Calibration calibration = calibrated(net);
  std::vector<Tensor> inputs = random_inputs(net);
  inputs[0].set_real(5, 300);
  for (const char* route : {"", "-fuse_normalizations=off", "-fuse_normalizations=off -merge_maps=off"}) {
    const Typed typed(net, Mode::Fp16, &calibration, route);
    EXPECT_EQ(typed.layers(), "fp16 fp16") << route;
    EXPECT_TRUE(typed.agrees(5e-3, inputs)) << route;
  }
}

TEST(Half, MeasuredRangesKeepLayersInFp32WithAReason) {
  for (const double gain : {3e4, 1e-6}) {
    Net net;
    const ValueId wild = net.times(net.relu(net.linear(net.input({4, 8}), 8)), net.scalar(gain));
    net.output(net.matmul(wild, net.weights({8, 64})));
    precision::Calibration calibration = calibrated(net);
    const Typed typed(net, Mode::Fp16, &calibration);
    EXPECT_EQ(typed.layers(), "fp16 fp32");
    ASSERT_EQ(typed.report.reasons.size(), 1);
    EXPECT_THAT(typed.report.reasons[0].text, HasSubstr(gain > 1 ? "too large for fp16" : "too small for fp16"));
    EXPECT_THAT(typed.report.warnings, ElementsAre(HasSubstr("ONLY 11%")));
    EXPECT_TRUE(typed.agrees(5e-3));
    EXPECT_EQ(Typed(net, Mode::Bf16, &calibration).layers(), "bf16 bf16");
  }
}

TEST(Half, ARawResultIsAsWideAsItsActivation) {
  Net net;
  const ValueId raw = net.matmul(net.linear(net.input({4, 8}), 8), net.weights({8, 8}, -6e4, 6e4));
  net.output(net.linear(net.layer_norm(net.relu(raw)), 8));
  precision::Calibration calibration = calibrated(net);
  const Typed typed(net, Mode::Fp16, &calibration);
  EXPECT_EQ(typed.layers(), "fp16 fp16 fp16");
  EXPECT_EQ(typed[raw].type, DType::F32);
  EXPECT_TRUE(typed.agrees(5e-3));
}

TEST(Half, HugeMasksStayFinite) {
  Net net;
  const ValueId mask = net.times(net.cast(net.input({8, 1, 1, 2}, DType::Bool), DType::F32), net.scalar(-1e30));
  net.output(token_attention(net, net.input({8, 2, 16}), 2, mask));
  for (const char* route : {"", "-fuse_attention=off"}) {
    const Typed typed(net, Mode::Fp16, nullptr, route);
    EXPECT_THAT(typed.layers(), ::testing::Not(HasSubstr("fp32")));
    EXPECT_TRUE(typed.agrees(1e-2)) << route;
  }
}

TEST(Half, WithoutDataLongSumsAndPositionsStayWide) {
  Net net;
  const ValueId x = net.linear(net.input({4, 8}), 8);
  const ValueId sum = net.add(op::Reduce{op::Combine::Sum, {0}}, {x});
  net.output(net.linear(sum, 4));
  const ValueId position = net.softmax(net.linear(net.input({4, 8}), 8));
  const ValueId index = net.cast(net.times(position, net.scalar(3000)), DType::I64);
  net.output(net.linear(net.times(net.add(op::Gather{0}, {net.weights({3001}), index}), position), 4));
  const Typed typed(net, Mode::Fp16);
  EXPECT_EQ(typed.layers(), "fp16 fp32 fp16 fp16");
  EXPECT_EQ(typed[sum].type, DType::F32);
  EXPECT_EQ(typed[position].type, DType::F32);
  EXPECT_THAT(typed.report.warnings, ElementsAre(HasSubstr("--data")));
}

TEST(Half, APositionStaysExactThoughALayerReadsIt) {
  Net net;
  const ValueId position = net.times(net.input({4, 8}), net.scalar(3000));
  net.output(net.linear(position, 4));
  net.output(net.apply(Fn::Floor, {position}));
  const Typed typed(net, Mode::Fp16);
  EXPECT_EQ(typed.layers(), "fp16");
  EXPECT_EQ(typed[position].type, DType::F32);
}

TEST(Half, TheExpectationOverBinsStaysFp32) {
  Net net;
  const ValueId bins = net.add(op::Softmax{1}, {net.conv(net.input({1, 4, 4, 9}), {.channels = 16})});
  net.output(net.conv(bins, {.channels = 1}));
  const Typed typed(net, Mode::Bf16);
  EXPECT_EQ(typed.layers(), "bf16 fp32");
  EXPECT_EQ(typed[bins].type, DType::F32);
}

TEST(Modes, ANamedTypeIsTheLowestAllowed) {
  Net net;
  net.output(net.linear(net.relu(net.linear(net.input({4, 16}), 16)), 16));
  precision::Calibration calibration = calibrated(net);
  EXPECT_EQ(Typed(net, Mode::Fp32, &calibration, "-precision=int8").layers(), "fp32 fp32");
  EXPECT_EQ(Typed(net, Mode::Fp16, &calibration, "-precision=int8").layers(), "fp16 fp16");
  EXPECT_EQ(Typed(net, Mode::Auto, &calibration).layers(), "fp16 fp16");
  EXPECT_EQ(Typed(net, Mode::Auto, &calibration, "", {DType::BF16, DType::I8}).layers(), "fp32 fp32");
  EXPECT_EQ(Typed(net, Mode::Auto, &calibration, "-precision=fp32 -precision@MatMul.1=int8").layers(), "fp32 int8");
  EXPECT_THROW(Typed(net, Mode::Fp16, &calibration, "-precision@MatMul=int8"), Error);
  EXPECT_THAT(Typed(net, Mode::Fp16, nullptr, "", {}).report.warnings, ElementsAre(HasSubstr("no fast arithmetic")));
  EXPECT_THAT(Typed(net, Mode::Int8).report.warnings, ElementsAre(HasSubstr("--data")));
  EXPECT_THROW(precision::parse_mode("fp64"), Error);
}

TEST(Modes, ATypeThatIsSlowerThanFp32RunsOnlyWhereItIsNamed) {
  Net net;
  net.output(net.linear(net.relu(net.linear(net.input({4, 8}), 16)), 16));
  precision::Calibration calibration = calibrated(net);
  const std::vector types{DType::BF16, DType::I8};
  const auto typed = [&](Mode mode, const std::string& route = "") {
    return Typed(net, mode, &calibration, route, types, {DType::BF16});
  };
  EXPECT_EQ(Typed(net, Mode::Int8, &calibration, "", types).layers(), "bf16 int8");
  EXPECT_EQ(typed(Mode::Int8).layers(), "fp32 int8");
  EXPECT_EQ(typed(Mode::Int8, "-int8_fallback=fp32").layers(), "fp32 int8");
  EXPECT_EQ(typed(Mode::Auto, "-precision=int8").layers(), "fp32 int8");
  EXPECT_EQ(typed(Mode::Auto, "-precision=bf16").layers(), "bf16 bf16");
  EXPECT_EQ(typed(Mode::Auto, "-precision@MatMul.1=bf16").layers(), "fp32 bf16");
  EXPECT_EQ(typed(Mode::Bf16).layers(), "bf16 bf16");
  EXPECT_THAT(typed(Mode::Bf16).report.warnings, ElementsAre(HasSubstr("faster in fp32")));

  const auto tried = [&](auto search, Mode mode) {
    std::vector<std::string> names;
    for (const precision::Rungs& rungs : search({mode, types, &calibration, {DType::BF16}})) {
      names.push_back(*rungs.front().find("-precision"));
    }
    return names;
  };
  EXPECT_THAT(tried(precision::ladder, Mode::Int8), ElementsAre("int8", "fp32"));
  EXPECT_THAT(tried(precision::ladder, Mode::Bf16), ElementsAre("bf16", "fp32"));
  EXPECT_THAT(tried(precision::lower_types, Mode::Auto), ElementsAre("int8"));
}

}  // namespace
}  // namespace pn::test
