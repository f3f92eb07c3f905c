// The passes that move a GPU's kernel boundaries, and the parts of a batch.
#include "graph/batch.h"
#include "passes/optimized.h"
#include "support/random_graph.h"

namespace pn::test {
namespace {

constexpr const char* kEverywhere = "-cuda:fold_upsampling=all -cuda:join_convolutions=all";

Graph for_gpu(const Graph& net, const std::string& route = kEverywhere) {
  return optimized(net, route, 1e-4, passes::kGpuPasses);
}

TEST(Gates, TwoHalvesBecomeTwoProducts) {
  Net net;
  const ValueId both = net.linear(net.input({2, net.open(1, 9, 3), 8}), 32);
  net.output(net.times(net.slice(both, 2, 16, 16), net.silu(net.slice(both, 2, 0, 16))));
  EXPECT_EQ(count_of<op::MatMul>(for_gpu(net)), 2);
  net.output(both);
  EXPECT_EQ(count_of<op::MatMul>(for_gpu(net)), 1);
}

/// Thirds of a product [T, 2, 24] along `axis` of the `arranged` product, of which the first two are rounded.
int64_t products_for_thirds(const std::function<ValueId(Net&, ValueId, const Size&)>& arranged, int64_t axis,
                            const std::string& route = "") {
  Net net;
  const Size tokens = net.open(1, 9, 3);
  const ValueId sums = on_grid(net, net.linear(net.input({tokens, 2, 8}), 24), 1.0 / 64, 128, DType::U8);
  const ValueId whole = arranged(net, sums, tokens);
  const Size third = net.sizes(whole)[axis] / 3;
  for (const int64_t part : {0, 1, 2}) {
    const ValueId slice = net.slice(whole, axis, third * part, third);
    net.output(part == 2 ? slice : on_grid(net, net.times(slice, net.scalar(0.5)), 0.01 * (part + 1), 0, DType::I8));
  }
  return count_of<op::MatMul>(for_gpu(net, route));
}

TEST(RoundedSlices, OfAdjacentColumnsGetProductsOfTheirOwn) {
  EXPECT_EQ(products_for_thirds([](Net&, ValueId x, const Size&) { return x; }, 2), 3);
  const auto heads_first = [](Net& net, ValueId x, const Size& tokens) {
    return net.transpose(net.reshape(x, {tokens, 2, 3, 2, 4}), {2, 1, 3, 0, 4});
  };
  EXPECT_EQ(products_for_thirds(heads_first, 0), 3);
  EXPECT_EQ(products_for_thirds(heads_first, 0, "-cuda:tactic@MatMul=direct.4"), 1);
}

TEST(RoundedSlices, ThatInterleaveOrCutRowsStaySlices) {
  for (const Shape& row : {Shape{4, 3, 4}, Shape{1, 3, 16}}) {
    const auto regrouped = [&](Net& net, ValueId x, const Size& tokens) {
      return net.reshape(x, {tokens, row[0], row[1], row[2]});
    };
    EXPECT_EQ(products_for_thirds(regrouped, 2), 1) << shape_text(row);
  }
}

TEST(Roundings, MoveInFrontOfAReshapeToTheNorm) {
  Net net;
  net.output(on_grid(net, net.reshape(net.layer_norm(net.input({2, 5, 16})), {10, 16}), 0.03, 0, DType::I8));
  const Graph graph = for_gpu(net);
  EXPECT_TRUE(graph.nodes.back().as<op::Reshape>()) << graph.text();
}

TEST(NormScales, MoveIntoTheProductAndTheResidual) {
  Net net;
  const ValueId normal = net.layer_norm(net.input({2, 20, 16}));
  net.output(net.plus(normal, net.linear(normal, 16)));
  const Graph graph = for_gpu(net);
  ASSERT_EQ(graph.nodes.size(), 3) << graph.text();
  EXPECT_EQ(graph.nodes[1].inputs[0], graph.nodes[0].outputs[0]);
}

TEST(NormScales, StayWhereTheWeightsWouldOverflow) {
  Net net;
  const ValueId normal = net.add(op::Normalize{1}, {net.input({20, 16})});
  net.output(net.linear(net.times(normal, net.weights({16}, 1e6, 2e6)), 16));
  EXPECT_EQ(outline(for_gpu(net)), "Normalize mul($0, $1) MatMul add($0, $1)");
}

TEST(RowNorms, SinkPastShiftsAndWindows) {
  Net net;
  const Size batch = net.open(1, 3, 2);
  const ValueId normal = net.layer_norm(net.input({batch, 6, 4, 8}));
  const ValueId rolled = net.concat({net.slice(normal, 1, 2, 4), net.slice(normal, 1, 0, 2)}, 1);
  const ValueId windows =
      net.reshape(net.transpose(net.reshape(rolled, {batch, 2, 3, 2, 2, 8}), {0, 1, 3, 2, 4, 5}), {batch * 4, 6, 8});
  net.output(net.times(net.linear(windows, 8), net.linear(windows, 8)));
  EXPECT_THAT(outline(for_gpu(net), false), ::testing::StartsWith("Concat Normalize MatMul"));
  net.output(rolled);
  EXPECT_THAT(outline(for_gpu(net), false), ::testing::StartsWith("Normalize"));
}

TEST(RowNorms, StayBeforeAMoveOfTheirColumns) {
  Net net;
  net.output(net.linear(net.transpose(net.layer_norm(net.input({2, 8, 8})), {0, 2, 1}), 4));
  EXPECT_THAT(outline(for_gpu(net)), ::testing::StartsWith("Normalize"));
}

TEST(Branches, OfOneInputBecomeOneConvolution) {
  for (const int64_t groups : {1, 2, 8}) {
    for (const int64_t stride : {1, 2}) {
      Net net;
      const ValueId x = net.input({2, 8, net.open(1, 9, 7), 6});
      const auto branch = [&](int64_t kernel) {
        return batch_norm(net, net.conv(x, {.channels = 8, .kernel = kernel, .stride = stride, .groups = groups}));
      };
      const ValueId sum = net.plus(net.plus(branch(1), branch(5)), branch(3));
      net.output(batch_norm(net, stride == 1 && groups == 8 ? net.plus(x, sum) : sum));
      EXPECT_EQ(outline(for_gpu(net)), "Conv") << groups << " groups, stride " << stride;
    }
  }
}

const Knob kTactic({.name = "cuda:tactic", .per_site = true, .help = "The back end's, which is not linked here."});

TEST(Branches, StayApartUnderARouteThatNamesTheSmaller) {
  Net net;
  const ValueId x = net.input({1, 8, 9, 9});
  const ValueId large = net.conv(x, {.channels = 8, .kernel = 3});
  net.output(net.plus(large, net.conv(x, {.channels = 8, .kernel = 1})));
  EXPECT_EQ(count_of<op::Conv>(for_gpu(net, "-cuda:tactic@Conv=direct.4")), 1);
  EXPECT_EQ(count_of<op::Conv>(for_gpu(net, "-cuda:tactic@Conv.1=direct.4")), 2);
}

TEST(Branches, StayApartWhereTheirTapsMeetOtherPixels) {
  Net net;
  const ValueId x = net.input({1, 8, 9, 9});
  net.output(
      net.plus(net.conv(x, {.channels = 8, .kernel = 3, .dilation = 2}), net.conv(x, {.channels = 8, .kernel = 3})));
  EXPECT_EQ(count_of<op::Conv>(for_gpu(net)), 2);
}

TEST(Upsampling, EveryWindowKeepsItsResultWithNoConvolutionOfTheLargeImage) {
  for (int64_t form = 0; form < 4 * 2 * 4 * 4 * 2; ++form) {
    const int64_t kernel = 1 + form % 4, factor = 2 + form / 4 % 2, before = form / 8 % 4, after = form / 32 % 4;
    if (std::max(before, after) >= kernel) continue;
    Net net(form);
    const ValueId large = net.add(op::Upsample{{1, 1, factor, 2}}, {net.input({2, 3, net.open(2, 5, 3), 4})});
    const ValueId x = form >= 128 ? net.concat({net.input({2, 2, net.sizes(large)[2], 8}), large}) : large;
    const ValueId filters = net.weights({4, net.sizes(x)[1].number(), kernel, kernel});
    net.output(net.add(op::Conv{{{1, 1}, {1, 1}, {before, 0}, {after, 0}}}, {x, filters, net.weights({4})}));
    const Graph graph = for_gpu(net);
    const Uses uses(graph);
    EXPECT_TRUE(graph.nodes[uses.readers(graph.inputs[0].value)[0]].as<op::Conv>()) << graph.text();
  }
}

TEST(Shortcuts, JoinTheirBlocksLastLayerIfTheyAreLarge) {
  for (const int64_t stride : {1, 2}) {
    Net net;
    const ValueId x = net.input({2, 4, 7, net.open(1, 9, 6)});
    const ValueId inner = net.relu(net.conv(x, {.channels = 6, .kernel = 3, .stride = stride}));
    net.output(
        net.plus(net.conv(inner, {.channels = 8}), batch_norm(net, net.conv(x, {.channels = 8, .stride = stride}))));
    EXPECT_EQ(count_of<op::Conv>(for_gpu(net)), 2);
    EXPECT_EQ(count_of<op::Conv>(for_gpu(net, "")), 3);
  }
}

TEST(RandomGraphs, KeepTheirResultsUnderAGpusPasses) {
  for (uint64_t seed = 1; seed <= 100 && !HasFailure(); ++seed) {
    Net net(seed);
    RandomGraph::fill(net, seed);
    for_gpu(net);
  }
}

void expect_first_part(const Graph& whole, const FirstPart& first) {
  first.graph.validate();
  const std::vector<Tensor> inputs = random_inputs(whole);
  std::vector<Tensor> wanted = reference::evaluate(whole, inputs);
  for (Tensor& output : wanted) output = batch_part(output, 0, first.parts);
  EXPECT_TRUE(close(reference::evaluate(first.graph, first.inputs(inputs)), wanted, 1e-6)) << whole.text();
}

TEST(FirstPart, OfATransformerIsOneSentence) {
  Net net;
  const ValueId x = net.add(op::Gather{0}, {net.weights({50, 8}), net.cast(net.relu(net.input({6, 5})), DType::I64)});
  const ValueId mixed = token_attention(net, net.plus(x, net.weights({6, 1, 8})), 2);
  net.output(net.linear(net.reshape(net.layer_norm(mixed), {30, 8}), 4));
  const FirstPart first = FirstPart::of(net, 1).value();
  EXPECT_EQ(first.parts, 6);
  expect_first_part(net, first);
}

TEST(FirstPart, IsNotFoundWhereEntriesMeet) {
  Net net;
  const ValueId x = net.input({4, 4});
  net.output(net.plus(x, net.add(op::Reduce{op::Combine::Mean, {0}}, {x})));
  EXPECT_FALSE(FirstPart::of(net, 1));
}

TEST(FirstPart, OfRandomGraphsGivesTheStartOfTheirOutputs) {
  int found = 0;
  for (uint64_t seed = 1; seed <= 300 && !HasFailure(); ++seed) {
    Net net(seed);
    RandomGraph::fill(net, seed);
    net.outputs.resize(1);
    net.tidy();
    const std::optional<FirstPart> first = FirstPart::of(net, 1);
    if (first) expect_first_part(net, *first);
    found += first ? 1 : 0;
  }
  EXPECT_GE(found, 20);
}

}  // namespace
}  // namespace pn::test
