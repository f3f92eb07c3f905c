// Rewrites fire on open sizes as they do on fixed ones, but only where every size allows it.
#include "passes/optimized.h"

namespace pn::test {
namespace {

/// Expects the same nodes as for the typical sizes.
std::string open_outline(const Net& net) {
  std::string open = outline(optimized(net));
  EXPECT_EQ(open, outline(optimized(fixed_at(net, typical_values(symbols_of(net))))));
  return open;
}

TEST(OpenSizes, TransformerLayer) {
  Net net;
  const Size batch = net.open(0, 3);
  const Size length = net.open(1, 9);
  const ValueId x = net.layer_norm(net.input({batch, length, 16}));
  net.output(net.gelu(net.linear(token_attention(net, x, 2, net.input({batch, 1, 1, length})), 8)));
  EXPECT_THAT(open_outline(net), ::testing::ContainsRegex("^Normalize.*Attention.*gelu"));
}

TEST(OpenSizes, ImageLayers) {
  Net net;
  const ValueId x = net.input({net.open(1, 3), 4, 2 * net.open(1, 5), 2 * net.open(1, 6)});
  const ValueId stem = batch_norm(net, net.conv(space_to_depth(net, x), {.channels = 16, .kernel = 3}));
  const ValueId padded = net.add(op::Pad{{0, 0, 1, 0}, {0, 0, 1, 2}}, {image_attention(net, stem, 2)});
  const ValueId small = net.conv(padded, {.channels = 8, .kernel = 3, .pad = 0});
  net.output(net.relu(net.conv_transpose(small, {.channels = 4, .kernel = 4, .stride = 2})));
  const std::string nodes = open_outline(net);
  EXPECT_THAT(nodes, ::testing::HasSubstr("Attention"));
  EXPECT_THAT(nodes, ::testing::Not(::testing::ContainsRegex("Pad|Concat|ConvTranspose")));
}

TEST(OpenSizes, AMeanMayDivideByItsLength) {
  for (const int64_t off : {0, 1}) {
    Net net;
    const Size length = net.open(1, 9);
    const ValueId x = net.input({3, length});
    const ValueId count = net.cast(net.add(op::Count{length + off, 1, 1}, {}), DType::F32);
    const ValueId mean = net.over(net.add(op::Reduce{op::Combine::Sum, {1}}, {net.times(x, x)}), count);
    net.output(net.over(x, net.apply(Fn::Sqrt, {net.plus(mean, net.scalar(1e-3))})));
    EXPECT_EQ(count_of<op::Normalize>(optimized(net)), 1 - off);
  }
}

TEST(OpenSizes, ASliceOfAConcatReadsThePartThatSurelyHoldsIt) {
  Net net;
  const Size first = net.open(0, 6, 5);
  const Size second = net.open(3, 7);
  const ValueId both = net.concat({net.input({2, first}), net.input({2, second})});
  net.output(net.relu(net.slice(both, 1, 0, first)));
  net.output(net.sigmoid(net.slice(both, 1, first, second)));
  EXPECT_EQ(outline(optimized(net)), "relu($0) sigmoid($0)");
  net.output(net.slice(both, 1, 0, 3));
  EXPECT_EQ(count_of<op::Concat>(optimized(net)), 1);
}

TEST(OpenSizes, AGatherIsASliceWhereItsIndicesSurelyFit) {
  const auto gathers = [](int64_t least, int64_t most) {
    Net net;
    const Size length = net.open(least, most, 3);
    const ValueId x = net.input({length, 4});
    const ValueId places = net.reshape(net.add(op::Count{2, 1, length}, {}), {1, length});
    net.output(net.plus(x, net.add(op::Gather{0}, {net.weights({10, 4}), places})));
    net.output(net.add(op::Gather{0}, {x, net.scalar(-2, DType::I64)}));
    if (least == 2 && most == 8) return count_of<op::Gather>(optimized(net));
    Choices choices;
    passes::optimize(net, choices);
    return count_of<op::Gather>(net);
  };
  EXPECT_EQ(gathers(2, 8), 0);
  EXPECT_EQ(gathers(1, 8), 1);
  EXPECT_EQ(gathers(1, 9), 2);
}

TEST(OpenSizes, ASigmoidWaitsOnlyForAMaximumOfSomething) {
  for (const int64_t least : {0, 1}) {
    Net net;
    net.output(net.add(op::Reduce{op::Combine::Max, {1}}, {net.sigmoid(net.input({2, net.open(least, 9)}))}));
    EXPECT_EQ(outline(optimized(net)), least == 0 ? "sigmoid($0) Reduce" : "Reduce sigmoid($0)");
  }
}

TEST(OpenSizes, FiltersKeepTheTapsThatTheLargestMapNeeds) {
  Net net;
  net.output(net.conv(net.input({1, 2, net.open(1, 3, 1)}), {.channels = 2, .kernel = 9}));
  const Graph graph = optimized(net);
  EXPECT_EQ(graph[graph.nodes[0].inputs[1]].shape[2], 5);
}

TEST(OpenSizes, OnlyAFixedCountFolds) {
  Net net;
  const Size length = net.open(0, 9);
  net.output(net.plus(net.input({length, 1}), net.count_to(5)));
  net.output(net.count_to(length));
  EXPECT_EQ(count_of<op::Count>(optimized(net)), 1);
}

TEST(OpenSizes, AMeasureStaysForItsSymbol) {
  Net net;
  const ValueId x = net.input({6});
  const Size kept = net.open(0, 6);
  net.add(op::Measure{kept, 6}, {net.scalar(4, DType::I64)});
  net.output(net.slice(x, 0, 0, kept));
  EXPECT_EQ(outline(optimized(net)), "Measure Slice");
}

}  // namespace
}  // namespace pn::test
