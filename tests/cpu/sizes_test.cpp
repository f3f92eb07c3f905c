// One plan and one session at many sizes, among them 0 and 1.
#include <gmock/gmock.h>

#include <cfloat>

#include "cpu/harness.h"

namespace pn::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

TEST(CpuSizes, ConvolutionsAndPools) {
  Net net;
  const ValueId image = net.input({net.open(0, 3), 3, net.open(1, 21), net.open(1, 37)});
  const ValueId stem = net.relu(net.conv(image, {.channels = 16, .kernel = 3}));
  const ValueId mixed = net.plus(net.conv(stem, {.channels = 16, .kernel = 3}), stem);
  const ValueId small = net.conv(mixed, {.channels = 16, .kernel = 3, .stride = 2, .groups = 16});
  const ValueId pooled = net.pool(mixed, op::Combine::Mean, 5, 2);
  const ValueId both = net.conv(net.concat({small, pooled}), {.channels = 10, .groups = 2});
  net.output(net.conv_transpose(both, {.channels = 6, .kernel = 3, .stride = 2, .groups = 2}));
  net.output(net.add(op::Upsample{{1, 1, 2, 2}}, {net.pool(both, op::Combine::Max, 3)}));
  expect_at_all_sizes(net, 10, {"-cpu:tactic=direct", "-cpu:tactic=winograd", "-cpu:tactic=onednn"});
}

TEST(CpuSizes, AWindowOverNothingButPadding) {
  Net net;
  const ValueId x = net.input({1, 8, net.open(0, 5), net.open(0, 9)});
  for (const int64_t groups : {1, 2, 8})
    net.output(net.conv(x, {.channels = 8, .kernel = 3, .groups = groups, .pad = 2}));
  const ValueId volume = net.input({net.open(0, 2), 2, net.open(0, 3), 2, 3});
  net.output(net.conv(volume, {.channels = 4, .kernel = 2, .groups = 2, .pad = 1}));
  expect_at_all_sizes(net, 16, {"-cpu:tactic=direct", "-cpu:tactic=winograd"});
}

TEST(CpuSizes, ProductsWithEveryExtentOpen) {
  Net net;
  const Size batch = net.open(0, 3), heads = net.open(1, 2), rows = net.open(0, 19), depth = net.open(0, 21),
             columns = net.open(0, 53);
  const ValueId a = net.input({batch, heads, rows, depth});
  net.output(net.relu(net.plus(net.matmul(a, net.input({batch, 1, depth, columns})), net.input({rows, columns}))));
  net.output(net.matmul(a, net.transpose(net.input({heads, columns, depth}), {0, 2, 1})));
  // Constants that are cut to size cannot be packed ahead.
  net.output(net.matmul(a, net.slice(net.weights({21, 9}), 0, 21 - depth, depth)));
  net.output(net.matmul(net.input({heads, rows, 5}), net.slice(net.weights({2, 5, 7}), 0, 0, heads)));
  net.output(net.linear(net.input({batch, rows, 20}), 50));
  expect_at_all_sizes(net, 30);
}

TEST(CpuSizes, WinogradAlongALine) {
  Random random(5);
  for (const int64_t kernel : {3, 4, 5, 6, 7, 11}) {
    Net net;
    const int64_t dilation = random.integer(1, 5);
    const ConvShape form{.channels = random.integer(5, 50), .kernel = kernel, .dilation = dilation};
    const ValueId x =
        net.conv(net.input({net.open(1, 2), 3, net.open(dilation + 1, 500)}), {.channels = random.integer(8, 19)});
    net.output(net.relu(net.conv(x, form)));
    EXPECT_THAT(tactics_of(*cpu_plan(net, "-cpu:tactic=winograd")), Contains(::testing::StartsWith("winograd_line")));
    expect_at_all_sizes(net, 6, {"-cpu:tactic=winograd"});
  }
}

TEST(CpuSizes, AttentionOfFewQueriesAndOfMany) {
  for (const bool is_masked : {false, true}) {
    Net net;
    const Size queries = net.open(1, is_masked ? 5 : 150), keys = net.open(1, 140);
    const ValueId values = net.transpose(net.input({1, keys, 2, 112}), {0, 2, 1, 3});
    std::vector<ValueId> operands{net.input({1, 2, queries, 32}), net.input({1, 2, keys, 32}), values};
    if (is_masked) operands.push_back(net.input({queries, keys}));
    net.output(net.add(op::Attention{0.3}, operands));
    expect_at_all_sizes(net, 8);
  }
}

TEST(CpuSizes, WeightsAreHalvedOnlyWhereThatIsExact) {
  for (const auto& [type, is_exact] :
       {std::pair{DType::F16, false}, {DType::F16, true}, {DType::BF16, false}, {DType::BF16, true}}) {
    Net net;
    Tensor weights = random_tensor({260, 259}, 1).converted(type).converted(DType::F32);
    if (type == DType::BF16) weights.set_real(0, 0x1p-40);  // Which FP16 cannot hold.
    if (!is_exact) weights.set_real(weights.count() - 1, 0.1);
    net.output(net.matmul(net.input({net.open(1, 20, 1), 260}), net.add_constant(weights)));
    EXPECT_EQ(tactics_of(*cpu_plan(net))[0] == "stored16", is_exact);
    expect_at_all_sizes(net, 5);
  }
}

TEST(CpuSizes, WideLinearLayers) {
  Net net;
  const ValueId x = net.input({net.open(0, 2), net.open(0, 37), 128});
  const ValueId wide = net.relu(net.matmul(x, net.weights({128, 150}, -0.2, 0.2)));
  net.output(net.plus(net.matmul(net.linear(wide, 130), net.weights({130, 128}, -0.2, 0.2)), x));
  EXPECT_THAT(tactics_of(*cpu_plan(net, "-cpu:tactic=paired")), Contains(::testing::StartsWith("paired")).Times(3));
  expect_at_all_sizes(net, 8, {"-cpu:tactic=direct", "-cpu:tactic=paired"});
}

TEST(CpuSizes, AttentionWithAndWithoutMasks) {
  Net net;
  const Size batch = net.open(0, 3), queries = net.open(0, 53), keys = net.open(0, 41);
  const auto heads = [&](const Size& length) { return net.transpose(net.input({batch, length, 2, 12}), {0, 2, 1, 3}); };
  const ValueId q = heads(queries), k = heads(keys), v = heads(keys);
  net.output(net.add(op::Attention{0.3}, {q, k, v}));
  net.output(net.add(op::Attention{0.3}, {q, k, v, net.input({batch, 1, 1, keys})}));
  net.output(net.add(op::Attention{0.3}, {q, k, v, net.input({queries, keys})}));
  expect_at_all_sizes(net, 20);
}

TEST(CpuSizes, AttentionPastPaddingAndUnderACausalMask) {
  Net net;
  const Size length = net.open(1, 61);
  const ValueId x = net.input({4, 2, length, 8});
  net.output(net.add(op::Attention{0.3}, {x, x, x, net.input({4, 1, 1, length})}));
  net.output(net.add(op::Attention{0.3}, {x, x, x, net.input({length, length})}));
  expect_at_all_sizes(net, 8, {""}, [](std::vector<Tensor>& fed) {
    const int64_t keys = fed[2].shape()[0];
    // The first sequence, and one query, see no key at all.
    for (int64_t i = 0; i < fed[1].count(); ++i) {
      if (i % keys >= i / keys * keys / 3) fed[1].set_real(i, i < 2 * keys ? -FLT_MAX : -INFINITY);
    }
    for (int64_t i = 0; i < fed[2].count(); ++i) {
      if (i % keys > i / keys || i / keys == 30) fed[2].set_real(i, -FLT_MAX);
    }
  });
}

TEST(CpuSizes, LinesOfAnyLength) {
  Net net;
  const Size length = net.open(0, 70);
  const ValueId x = net.input({net.open(0, 3), length, net.open(0, 19)});
  const ValueId whole = net.cast(net.times(x, net.scalar(50)), DType::I32);
  for (const int64_t axis : {1, 2}) {
    for (const op::Combine combine : {op::Combine::Sum, op::Combine::Mean, op::Combine::Max, op::Combine::Min}) {
      for (const ValueId source : {x, whole}) net.output(net.add(op::Reduce{combine, {axis}}, {source}));
    }
    net.output(net.add(op::Softmax{axis}, {x}));
    net.output(net.add(op::Accumulate{axis}, {whole}));
    net.output(net.add(op::Normalize{axis, 0.1}, {x}));
  }
  const ValueId top = net.add(op::TopK{1, (length + 2) / 3}, {x});
  net.output(top);
  net.output(net.add(op::GatherElements{1}, {whole, top + 1}));
  expect_at_all_sizes(net, 24);
}

TEST(CpuSizes, CopiesCountsAndPositions) {
  Net net;
  const Size rows = net.open(0, 20), columns = net.open(0, 33), more = net.open(0, 5);
  const ValueId x = net.input({2, rows, columns});
  const ValueId longer =
      net.concat({net.relu(x), net.input({2, more, columns}), net.slice(x, 1, rows / 2, rows - rows / 2)});
  const ValueId padded = net.add(op::Pad{{0, more, 1}, {0, 1, more}, 2.5}, {longer});
  net.output(net.reshape(net.transpose(padded, {2, 0, 1}), Sizes(1, net[padded].count())));
  net.output(net.add(op::Gather{2}, {net.transpose(x, {2, 0, 1}), net.add(op::Count{rows - 1, -1, rows}, {})}));
  net.output(net.add(op::Count{more, columns, rows}, {}));
  const ValueId flags = net.apply(Fn::Less, {net.scalar(0.7), net.reshape(x, Sizes(1, net[x].count()))});
  const ValueId positions = net.add(op::Positions{}, {flags});
  net.output(positions);
  net.output(positions + 1);
  expect_at_all_sizes(net, 24);
}

TEST(CpuSizes, PickingBoxes) {
  Net net;
  const Size batch = net.open(0, 2), count = net.open(0, 90);
  const ValueId corners = net.input({batch, count, 2});
  const ValueId boxes = net.concat({corners, net.plus(corners, net.scalar(0.6))}, 2);
  const ValueId tied = net.apply(Fn::Round, {net.times(net.input({batch, count, 3}), net.scalar(8))});
  const ValueId scores = net.transpose(tied, {0, 2, 1});
  net.output(net.add(op::PickBoxes{net.open(0, 30)}, {boxes, scores, net.scalar(0.3), net.input({})}));
  expect_at_all_sizes(net, 16);
}

TEST(CpuSizes, RecurrentLayers) {
  using Kind = op::Recurrent::Cell;
  struct Case {
    op::Recurrent layer;
    int64_t directions, cells, batch;
    bool has_lengths = false, has_fed_weights = false;
  };
  // Those of 200 cells are large enough for threads to share a time step.
  for (const Case& form : {Case{{Kind::Lstm}, 2, 21, 35, true},
                           {{Kind::Lstm, true}, 1, 200, 3, true},
                           {{Kind::Gru}, 1, 200, 3},
                           {{Kind::Gru}, 2, 70, 7, true, true},
                           {{Kind::Tanh, true}, 1, 9, 4},
                           {{Kind::Relu}, 2, 1, 2, true}}) {
    Net net;
    const Size batch = net.open(0, form.batch);
    const int64_t width = form.layer.gates() * form.cells;
    const double reach = 1 / std::sqrt(form.cells);
    const Shape matrix{form.directions, width, form.cells};
    std::vector<ValueId> inputs{
        net.transpose(net.input({batch, net.open(0, 6), form.directions, width}), {1, 0, 2, 3}),
        form.has_fed_weights ? net.times(net.input(matrix), net.scalar(reach)) : net.weights(matrix, -reach, reach),
        net.weights({form.directions, width}), net.input({form.layer.states(), form.directions, batch, form.cells})};
    if (form.has_lengths) inputs.push_back(net.input(Sizes(1, batch), DType::I32));
    const ValueId results = net.add(form.layer, inputs);
    net.output(results);
    net.output(results + 1);
    expect_at_all_sizes(net, 8, {""}, [&](std::vector<Tensor>& fed) {
      if (form.has_lengths) fed.back() = random_tensor(fed.back().shape(), 5, -1, 7, DType::I32);
    });
  }
}

TEST(CpuSizes, TheReferenceStepFollowsTheSizes) {
  Net net;
  net.output(net.add(op::Reduce{op::Combine::Product, {1}}, {net.input({net.open(0, 4), net.open(0, 5)}, DType::F64)}));
  const auto session = cpu_plan(net)->load(0)->create_session({});
  for (const Shape& sizes : spread_of_sizes(net, 10)) {
    const Graph fixed = fixed_at(net, sizes);
    session->set_sizes(sizes);
    EXPECT_TRUE(
        close(run_session(*session, fixed, random_inputs(fixed)), reference::evaluate(fixed, random_inputs(fixed))));
  }
}

TEST(CpuSizes, AWideRangeCostsNothingAndTooMuchIsRefused) {
  Net net;
  net.output(net.linear(net.relu(net.linear(net.input({net.open(1, int64_t{1} << 36, 2), 64}), 64)), 64));
  const auto plan = cpu_plan(net);
  EXPECT_LT(plan->activation_bytes(), 4096);
  const auto session = plan->load(0)->create_session({});
  EXPECT_THAT([&] { session->set_sizes(Shape{int64_t{1} << 36}); }, ThrowsMessage<Error>(HasSubstr("smaller batch")));
  for (const int64_t rows : {2, 900, 3000, 9000, 5}) {  // Past each way in which memory grows.
    const Graph fixed = fixed_at(net, Shape{rows});
    session->set_sizes(Shape{rows});
    EXPECT_EQ(session->steps()[0].multiply_adds, rows * 64 * 64);
    const std::vector<Tensor> inputs = random_inputs(fixed);
    EXPECT_TRUE(close(run_session(*session, fixed, inputs), run_plan(*cpu_plan(fixed), fixed, inputs), 0));
  }
}

}  // namespace
}  // namespace pn::test
