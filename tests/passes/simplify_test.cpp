#include "passes/optimized.h"

namespace pn::test {
namespace {

TEST(Simplify, FoldsConstantsButNotLargeRepeats) {
  Net net;
  const ValueId folded = net.sigmoid(net.transpose(net.weights({3, 4}), {1, 0}));
  net.output(net.plus(net.input({4, 3}), folded));
  net.output(net.add(op::Broadcast{{500, 4, 3}}, {folded}));
  EXPECT_EQ(outline(optimized(net)), "add($0, $1) Broadcast");
}

TEST(Simplify, DropsIdleArithmeticAndKeepsItsShape) {
  Net net;
  const ValueId zeros = net.add_constant(Tensor(DType::F32, {2, 1, 3}));
  net.output(net.plus(zeros, net.over(net.times(net.scalar(1), net.input({4, 3})), net.scalar(1))));
  EXPECT_EQ(outline(optimized(net)), "Broadcast");
}

TEST(Simplify, KeepsADivisionExact) {
  Net net;
  net.output(net.apply(Fn::Floor, {net.over(net.input({5}), net.scalar(49))}));
  EXPECT_EQ(outline(optimized(net)), "floor(div($0, 49))");
}

TEST(Simplify, KeepsACastThatRounds) {
  Net net;
  net.output(net.cast(net.cast(net.cast(net.input({50}), DType::F32), DType::BF16), DType::F32));
  EXPECT_EQ(outline(optimized(net, "", 0)), "fp32(bf16($0))");
}

TEST(Simplify, SharesEqualWorkOnly) {
  Net net;
  const ValueId x = net.input({4, 6});
  for (const double factor : {2.0, 2.0, 3.0}) net.output(net.softmax(net.times(x, net.scalar(factor))));
  EXPECT_EQ(count_of<op::Softmax>(optimized(net)), 2);
  EXPECT_EQ(count_of<op::Softmax>(optimized(net, "-share_subexpressions=off")), 3);
}

TEST(Simplify, RoundsToAGridOnlyOnce) {
  Net net;
  const ValueId rounded = net.transpose(on_grid(net, net.input({4, 6}), 0.01, 100, DType::U8), {1, 0});
  net.output(on_grid(net, rounded, 0.01, 100, DType::U8));
  net.output(on_grid(net, rounded, 0.01, 20, DType::U8));
  EXPECT_EQ(count_of<op::Map>(optimized(net, "", 0)), 2);
}

TEST(Views, RunsShorten) {
  Net net;
  const ValueId x = net.input({2, 6, 4, 5});
  const ValueId tokens = net.transpose(net.reshape(x, {2, 6, 20}), {0, 2, 1});
  net.output(net.reshape(net.transpose(tokens, {0, 2, 1}), {2, 6, 4, 5}));
  net.output(net.reshape(tokens, {2, 4, 5, 6}));
  net.output(net.slice(net.slice(x, 1, 5, 6, -1), 1, 1, 2, 2));
  EXPECT_EQ(outline(optimized(net)), "Transpose Slice");
}

TEST(Views, EvenlySpacedGatherIsASlice) {
  Net net;
  const ValueId x = net.input({3, 9});
  net.output(net.add(op::Gather{1}, {x, net.add_constant(Tensor::from_integers({3}, {-1, 5, 2}))}));
  net.output(net.add(op::Gather{1}, {x, net.add_constant(Tensor::from_integers({3}, {1, 2, 4}))}));
  EXPECT_EQ(outline(optimized(net)), "Slice Gather");
}

TEST(Views, SplitAndConcatCancel) {
  Net net;
  const ValueId x = net.input({2, 8, 3});
  const ValueId joined = net.concat({net.slice(x, 1, 0, 3), net.slice(x, 1, 3, 5), net.input({2, 2, 3})});
  net.output(net.slice(net.transpose(joined, {0, 2, 1}), 2, 0, 8));
  EXPECT_EQ(outline(optimized(net)), "Transpose");
}

TEST(Views, SliceAcrossPartsKeepsTheConcat) {
  Net net;
  net.output(net.slice(net.concat({net.input({2, 4}), net.input({2, 4})}), 1, 5, 3, -1));
  EXPECT_EQ(outline(optimized(net)), "Concat Slice");
}

TEST(Maps, EachProductKeepsItsOwnActivation) {
  Net net;
  const ValueId first = net.silu(net.conv(net.input({1, 4, 3, 3}), {.channels = 4}));
  const ValueId second = net.relu(net.conv(net.input({1, 4, 3, 3}), {.channels = 4}));
  net.output(net.plus(first, second));
  EXPECT_EQ(outline(optimized(net)), "Conv silu($0) Conv add($1, relu($0))");
}

TEST(Maps, NothingIsComputedTwice) {
  Net net;
  const ValueId shared = net.relu(net.times(net.input({4, 5}), net.sigmoid(net.input({5}))));
  net.output(net.apply(Fn::Exp, {shared}));
  net.output(net.apply(Fn::Tanh, {shared}));
  EXPECT_EQ(outline(optimized(net)), "sigmoid($0) relu(mul($0, $1)) exp($0) tanh($0)");
}

TEST(Maps, MoveBeforeViewsToTheirProduct) {
  Net net;
  const ValueId rows = net.reshape(net.linear(net.input({6, 5}), 4), {2, 3, 4});
  net.output(net.plus(net.transpose(net.relu(rows), {0, 2, 1}), net.weights({4, 1})));
  EXPECT_EQ(outline(optimized(net)), "MatMul add(relu(add($0, $1)), $2) Reshape Transpose");
}

TEST(Maps, AnOperandMovesOnlyWhereItsAxesSurvive) {
  for (const Shape& operand : {Shape{4, 1}, Shape{6}, Shape{2, 1, 1}}) {
    Net net;
    const ValueId planes = net.reshape(net.conv(net.input({2, 3, 2, 3}), {.channels = 4}), {2, 4, 6});
    net.output(net.plus(planes, net.input(operand)));
    EXPECT_TRUE(optimized(net).nodes.back().as<op::Reshape>());
  }
  Net net;
  net.output(net.plus(net.reshape(net.matmul(net.input({6, 3}), net.input({3, 4})), {4, 6}), net.input({6})));
  EXPECT_EQ(outline(optimized(net)), "MatMul Reshape add($0, $1)");
}

TEST(Maps, ALongChainStaysBounded) {
  Net net;
  ValueId x = net.input({3});
  for (int i = 0; i < 2000; ++i) x = net.apply(Fn::Tanh, {net.plus(x, net.weights({3}))});
  net.output(x);
  for (const Node& node : optimized(net).nodes) ASSERT_LE(node.inputs.size(), 12);
}

TEST(Monotonic, SigmoidRunsOnTheWinnersOnly) {
  Net net;
  net.output(best_detections(net, decode_boxes(net, net.input({2, 14, 100})), 7));
  int sigmoids = 0;
  for (const Graph graph = optimized(net); const Node& node : graph.nodes) {
    if (!node.as<op::Map>() || node.as<op::Map>()->expr.text() != "sigmoid($0)") continue;
    EXPECT_EQ(graph[node.outputs[0]].count(), 14);
    ++sigmoids;
  }
  EXPECT_EQ(sigmoids, 1);
}

TEST(Monotonic, OtherFunctionsAndReadersStay) {
  Net net;
  const op::Reduce maximum{op::Combine::Max, {1}};
  net.output(net.add(maximum, {net.apply(Fn::Silu, {net.input({3, 9})})}));
  const ValueId scores = net.sigmoid(net.input({3, 9}));
  net.output(net.add(maximum, {scores}));
  net.output(net.mean_of_last(scores));
  EXPECT_EQ(outline(optimized(net)), "silu($0) Reduce sigmoid($0) Reduce Reduce");
}

}  // namespace
}  // namespace pn::test
