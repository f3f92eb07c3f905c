#include "passes/optimized.h"

namespace pn::test {
namespace {

TEST(Affine, FoldsIntoConvolutions) {
  Net net;
  const ValueId scaled = net.times(net.input({2, 6, 5, 4}), net.weights({6, 1, 1}, 0.5, 2));
  const ValueId first = batch_norm(net, net.conv(scaled, {.channels = 4, .kernel = 3, .groups = 2}));
  net.output(batch_norm(net, net.conv_transpose(first, {.channels = 6, .kernel = 3, .groups = 2})));
  EXPECT_EQ(outline(optimized(net)), "Conv ConvTranspose");
}

TEST(Affine, LeavesOneBiasAfterAMatMul) {
  Net net;
  net.output(batch_norm(net, net.linear(net.input({3, 5}), 4)));
  EXPECT_EQ(outline(optimized(net)), "MatMul add($0, $1)");
}

TEST(Affine, LeavesWhatIsNotForEachChannel) {
  Net net;
  const ValueId shifted = net.plus(net.input({1, 4, 4, 4}), net.scalar(1));
  net.output(net.times(net.conv(shifted, {.channels = 4, .kernel = 3}), net.weights({4})));
  EXPECT_EQ(outline(optimized(net)), "add($0, 1) Conv mul($0, $1)");
}

TEST(Pads, OnlyZerosFold) {
  for (const double value : {0, 1}) {
    Net net;
    const ValueId padded = net.add(op::Pad{{0, 0, 1, 0}, {0, 0, 2, 3}, value}, {net.input({1, 2, 5, 4})});
    net.output(net.conv(padded, {.channels = 3, .kernel = 3, .stride = 2}));
    EXPECT_EQ(outline(optimized(net)), value == 0 ? "Conv" : "Pad Conv");
  }
}

TEST(Filters, LoseTheTapsThatStayInThePadding) {
  Net net;
  net.output(net.conv(net.input({1, 4, 6, 7}), {.channels = 3, .kernel = 3, .dilation = 6}));
  const Graph graph = optimized(net);
  ASSERT_EQ(outline(graph), "Conv");
  EXPECT_EQ(graph[graph.nodes[0].inputs[1]].shape, (Shape{3, 4, 1, 3}));
}

TEST(Filters, EveryWindowKeepsItsResult) {
  int trimmed = 0;
  for (int64_t form = 0; form < 4 * 3 * 3 * 3 * 6 * 6; ++form) {
    const int64_t kernel = 1 + form % 4;
    const int64_t extent = 1 + form / 4 % 3;
    const op::Window window{{1 + form / 12 % 3}, {1 + form / 36 % 3}, {form / 108 % 6}, {form / 648}};
    if (extent + window.pad_before[0] + window.pad_after[0] <= (kernel - 1) * window.dilations[0]) continue;
    Net net;
    net.output(net.add(op::Conv{window}, {net.input({1, 2, extent}), net.weights({2, 2, kernel}), net.weights({2})}));
    const Graph graph = optimized(net);
    trimmed += graph[graph.nodes[0].inputs[1]].shape[2].number() < kernel;
  }
  EXPECT_GT(trimmed, 500);
}

TEST(IntegerProducts, AreNarrowedOnlyWhereTheyStayExact) {
  const auto is_narrowed = [](const Tensor& weights, double zero, DType result = DType::I32) {
    Net net;
    const ValueId bytes = net.cast(net.input({3, weights.shape()[0]}, DType::U8), DType::F32);
    net.output(net.cast(net.matmul(net.minus(bytes, net.scalar(zero)), net.add_constant(weights)), result));
    return outline(optimized(net)).find("dequantize") != std::string::npos;
  };
  const auto column = [](float first, float second) { return Tensor::from_floats({2, 1}, {first, second}); };
  EXPECT_TRUE(is_narrowed(column(-128, 127), 7));
  EXPECT_TRUE(is_narrowed(column(-5, 250), 0));
  EXPECT_TRUE(is_narrowed(Tensor::filled(DType::F32, {512, 1}, -128), 255));
  EXPECT_FALSE(is_narrowed(Tensor::filled(DType::F32, {513, 1}, -128), 2));
  EXPECT_FALSE(is_narrowed(column(-6, 250), 7));
  EXPECT_FALSE(is_narrowed(column(1, 2.5), 7));
  EXPECT_FALSE(is_narrowed(column(1, 2), 7.5));
  EXPECT_FALSE(is_narrowed(column(1, 2), 256));
  EXPECT_FALSE(is_narrowed(column(1, 2), 7, DType::F32));
}

TEST(SpaceToDepth, BecomesAStridedConvolution) {
  for (const int64_t stride : {1, 2}) {
    Net net;
    net.output(net.conv(space_to_depth(net, net.input({2, 3, 8, 10})), {.channels = 5, .kernel = 3, .stride = stride}));
    EXPECT_EQ(outline(optimized(net)), "Conv");
  }
}

TEST(ConvTranspose, EveryWindowKeepsItsResult) {
  int lowered = 0;
  for (int64_t form = 0; form < 5 * 3 * 4 * 4; ++form) {
    const int64_t kernel = 1 + form % 5;
    const op::Window window{{1 + form / 5 % 3, 2}, {1, 1}, {form / 15 % 4 - 1, 0}, {form / 60 - 1, 1}};
    Net net;
    const ValueId x = net.input({2, 2, 6, 3});
    net.output(net.add(op::ConvTranspose{window}, {x, net.weights({2, 3, kernel, 3}), net.weights({3})}));
    lowered += count_of<op::Conv>(optimized(net));
  }
  EXPECT_GT(lowered, 100);
}

TEST(ConvTranspose, KeepsItsActivationNextToIt) {
  Net net;
  const ValueId x = net.input({1, 4, 3, 3});
  net.output(net.relu(batch_norm(net, net.conv_transpose(x, {.channels = 4, .kernel = 2, .stride = 2, .pad = 0}))));
  EXPECT_EQ(outline(optimized(net)), "Conv relu($0) Reshape Transpose Reshape");
}

TEST(Siblings, MergeOnlyWithTheSameWindowAndEpilogue) {
  Net net;
  const ValueId x = net.input({2, 4, 5, 5});
  net.output(net.silu(net.conv(x, {.channels = 8})));
  net.output(net.relu(net.conv(x, {.channels = 8})));
  net.output(net.silu(net.conv(x, {.channels = 8, .stride = 2})));
  net.output(net.silu(net.conv(x, {.channels = 16})));
  EXPECT_EQ(count_of<op::Conv>(optimized(net)), 3);
  EXPECT_EQ(count_of<op::Conv>(optimized(net, "-merge_siblings@Conv=off")), 4);
}

TEST(Siblings, AProjectionWithoutABiasJoinsIn) {
  Net net;
  const ValueId x = net.input({3, 5});
  net.output(net.matmul(x, net.weights({5, 16})));
  net.output(net.linear(x, 8));
  EXPECT_EQ(outline(optimized(net), false), "MatMul add($0, $1)");
}

TEST(Pools, APyramidCanReadItsSource) {
  Net net;
  const ValueId first = net.pool(net.input({1, 2, 9, 12}), op::Combine::Max, 5);
  net.output(net.concat({first, net.pool(first, op::Combine::Max, 5)}));
  const Graph graph = optimized(net, "-widen_pools=on");
  EXPECT_EQ(graph.nodes[1].inputs[0], graph.inputs[0].value);
}

}  // namespace
}  // namespace pn::test
