// Integer products are exact, and the CPU's own rewrites of integer graphs keep every bit.
#include <gmock/gmock.h>

#include "cpu/harness.h"
#include "cpu/kernels/step_groups.h"
#include "support/blocks.h"

namespace pn::test {
namespace {

using ::testing::HasSubstr;

Graph optimized_for_cpu(const Graph& original) {
  Graph graph = original;
  Choices choices;
  find_backend("cpu").create({})->optimize(graph, choices);
  for (const std::vector<int64_t>& sizes : telling_sizes(original, 2)) {
    const std::vector<Tensor> inputs = random_inputs(original, 1, sizes);
    EXPECT_TRUE(close(reference::evaluate(graph, inputs), reference::evaluate(original, inputs), 0))
        << shape_text(sizes) << "\n"
        << graph.text();
  }
  return graph;
}

TEST(CpuIntegers, StepsShareASumUpToItsLimitAndNoFurther) {
  const auto groups_of = [](std::vector<std::array<int8_t, 2>> pairs) {
    const int64_t depth = std::ssize(pairs);
    std::vector<std::byte> panel(cpu::group_header_bytes(depth) + depth * 64);
    for (int64_t i = 0; i < depth; ++i) std::memcpy(&panel[cpu::group_header_bytes(depth) + i * 64 + 62], &pairs[i], 2);
    cpu::group_steps(panel.data(), depth, 64);
    std::array<int32_t, 4> counts{};
    std::memcpy(counts.data(), panel.data(), sizeof counts);
    return counts;
  };
  using Counts = std::array<int32_t, 4>;
  EXPECT_EQ(groups_of({{32, -32}, {32, -32}, {32, -32}, {32, -32}}), (Counts{4, 0, 0, 0}));
  EXPECT_EQ(groups_of({{32, -32}, {32, -33}, {32, -32}, {32, -32}}), (Counts{0, 4, 0, 0}));
  EXPECT_EQ(groups_of({{127, 1}, {1, 0}, {-128, 0}}), (Counts{0, 2, 1, 0}));
  EXPECT_EQ(groups_of({{127, 2}, {-128, -128}, {127, -128}}), (Counts{0, 0, 1, 2}));
}

TEST(CpuIntegers, ProductsAreExactOnTheLargestBytesWhateverTheWeights) {
  Random random(1);
  for (int round = 0; round < 24; ++round) {
    const int64_t rows = random.integer(1, 40), columns = random.integer(1, 40);
    const int64_t depth = round % 6 == 0 ? random.integer(4097, 9000) : random.integer(1, 300);
    const int64_t reach = depth > 300 ? 6 : random.integer(8, 70);
    Tensor weights(DType::I8, {depth, columns});
    for (int64_t i = 0; i < weights.count(); ++i) {
      weights.set_integer(i, random.chance(0.01) ? random.integer(-128, 127) : random.integer(-reach, reach));
    }
    for (int64_t k = 0; k < depth; ++k) weights.set_integer(k * columns, weights.integer(k * columns) / 3 * 3);
    Net net;
    const ValueId x = net.relu(net.input({rows, depth}));
    net[x].type = DType::U8;
    net[x].quantization = {.scales = {1}};
    const ValueId steps = net.add_constant(weights);
    net[steps].quantization = {.scales = std::vector<float>(columns, 1), .axis = 1};
    const ValueId product = net.matmul(x, steps);
    net[product].type = DType::F32;
    net.output(product);
    Tensor bytes(DType::F32, {rows, depth});
    for (int64_t i = 0; i < bytes.count(); ++i) bytes.set_real(i, i < depth || random.chance(0.7) ? 255 : i % 200);
    expect_like_reference(net, {bytes}, 0);
  }
}

TEST(CpuIntegers, ConvolutionsOfCentredBytesAreNarrowedExactly) {
  Random random(2);
  for (int round = 0; round < 24; ++round) {
    Net net(round);
    const DType type = round % 2 == 0 ? DType::U8 : DType::I8;
    const Sizes shape = round % 3 == 0 ? Sizes{2, 11, net.open(7, 20)} : Sizes{1, 11, net.open(7, 12), 9};
    ValueId x = net.cast(net.input(shape, type), DType::F32);
    if (round % 5 != 0) x = net.minus(x, net.cast(net.input({}, type), DType::F32));
    if (round % 4 == 1) x = net.slice(x, 1, 2, 9);
    Shape filter{5, net.sizes(x)[1].number()};
    op::Window window;
    for (size_t axis = 2; axis < shape.size(); ++axis) {
      filter.push_back(random.integer(1, 3));
      window.strides.push_back(random.integer(1, 2));
      window.dilations.push_back(random.integer(1, 2));
      window.pad_before.push_back(random.integer(0, 2));
      window.pad_after.push_back(random.integer(0, 1));
    }
    Tensor weights(DType::F32, filter);
    const int64_t lowest = random.chance(0.3) ? -128 : random.integer(-255, 0);
    for (int64_t i = 0; i < weights.count(); ++i) weights.set_real(i, lowest + random.integer(0, 255));
    const ValueId sums = net.add(op::Conv{window}, {x, net.add_constant(weights), net.weights({5}, 0, 0)});
    net.output(net.cast(sums, DType::I32));
    EXPECT_THAT(optimized_for_cpu(net).text(), HasSubstr("dequantize")) << round;
  }
}

TEST(CpuIntegers, BytesArePooledAsRealsUnlessTheScaleTurnsTheirOrder) {
  for (const double scale : {0.5, -0.5}) {
    Net net;
    const ValueId pooled = net.pool(net.input({1, 5, 9, 7}, DType::U8), op::Combine::Max, 3, 2);
    net.output(net.apply(Fn::Dequantize, {pooled, net.scalar(scale), net.scalar(9, DType::U8)}));
    EXPECT_EQ(optimized_for_cpu(net).nodes.back().as<op::Pool>() != nullptr, scale > 0);
  }
}

TEST(CpuIntegers, DequantizingToTheStoredGridIsACopy) {
  for (const int zero : {120, 121}) {
    Net net;
    Expr expr;
    const int32_t bytes = expr.input(0, DType::U8);
    const int32_t scale = expr.constant(1.0 / 32, DType::F32);
    expr.apply(Fn::Dequantize, bytes, scale, expr.constant(zero, DType::U8));
    net.output(net.relu(stored_as(net, net.add(op::Map{expr}, {net.input({3, 37}, DType::U8)}), DType::U8)));
    EXPECT_EQ(tactics_of(*cpu_plan(net))[0], zero == 120 ? "copy" : "map");
    expect_like_reference(net, 0);
  }
}

int32_t rounded(Expr& expr, int32_t x, double step, int zero, DType type) {
  const int32_t scale = expr.constant(step, DType::F32);
  const int32_t point = expr.constant(zero, type);
  return expr.apply(Fn::Dequantize, expr.apply(Fn::Quantize, x, scale, point), scale, point);
}

/// A convolution whose sums are exact: multiples of 2^-11, many of them beyond [-4, 4].
ValueId exact_convolution(Net& net, int64_t channels, int64_t groups) {
  const ValueId x = stored_as(net, net.apply(Fn::Neg, {net.input({2, 12, 7, 9})}), DType::U8);
  const ValueId weights = net.weights({channels, 12 / groups, 3, 3}, -100, 100, DType::I8);
  net[weights].quantization = {.scales = {1.0F / 64}};
  const ValueId sums =
      net.add(op::Conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}, groups}, {x, weights, net.weights({channels}, 0, 0)});
  net[sums].type = DType::F32;
  return sums;
}

TEST(CpuIntegers, AConvolutionRoundsBeforeItsResidualAsTheModelDoes) {
  for (const auto& [channels, groups] : {std::pair(16, 1), {75, 1}, {12, 12}}) {
    for (const DType type : {DType::U8, DType::I8}) {
      for (const bool has_residual : {false, true}) {
        Net net;
        std::vector<ValueId> operands{exact_convolution(net, channels, groups)};
        Expr expr;
        const int32_t x = rounded(expr, expr.input(0, DType::F32), 1.0 / 32, type == DType::U8 ? 100 : -9, type);
        if (has_residual) {
          operands.push_back(net.input(net.shape(operands[0])));
          expr.apply(Fn::Relu, expr.apply(Fn::Add, x, expr.input(1, DType::F32)));
        }
        net.output(net.add(op::Map{expr}, operands));
        EXPECT_THAT(tactics_of(*cpu_plan(net)), ::testing::Contains("map").Times(1));
        Choices direct(Route::parse("-cpu:tactic=direct"));
        const std::vector<Tensor> inputs = random_inputs(net);
        for (const std::string& isa : supported_instruction_sets()) {
          EXPECT_TRUE(close(run_plan(*cpu_plan(net, direct, isa), net, inputs), reference::evaluate(net, inputs), 0));
        }
      }
    }
  }
}

TEST(CpuIntegers, AnActivationBetweenRoundingsIsATable) {
  for (const DType type : {DType::U8, DType::I8}) {
    Net net;
    const ValueId sums = exact_convolution(net, 21, 1);
    Expr expr;
    const int32_t x = rounded(expr, expr.input(0, DType::F32), 1.0 / 32, type == DType::U8 ? 100 : -9, type);
    expr.apply(Fn::Mul, x, rounded(expr, expr.apply(Fn::Sigmoid, x), 1.0 / 256, 0, DType::U8));
    net.output(net.relu(stored_as(net, net.add(op::Map{expr}, {sums}), type)));
    const std::vector<Tensor> inputs = random_inputs(net);
    for (const std::string& isa : supported_instruction_sets()) {
      Choices direct(Route::parse("-cpu:tactic=direct"));
      const auto plan = cpu_plan(net, direct, isa);
      EXPECT_THAT(tactics_of(*plan), ::testing::Contains("look_up"));
      EXPECT_TRUE(close(run_plan(*plan, net, inputs), reference::evaluate(net, inputs), 0)) << isa;
    }
  }
}

TEST(CpuIntegers, TablesTakeEveryByteInAnyLayout) {
  Random random(4);
  for (int round = 0; round < 20; ++round) {
    Net net;
    const DType type = round % 2 == 0 ? DType::U8 : DType::I8;
    const ValueId x =
        scrambled_input(net, {random.integer(1, 3), random.integer(1, 90), random.integer(1, 70)}, random, type);
    net.output(net.relu(stored_as(net, net.apply(Fn::Abs, {x}), round % 3 == 0 ? DType::U8 : DType::I8)));
    EXPECT_THAT(tactics_of(*cpu_plan(net)), ::testing::Contains("look_up"));
    expect_like_reference(net, {random_tensor(net.shape(net.inputs[0].value), round, -4.5, 4.5)}, 0);
  }
}

TEST(CpuIntegers, AOneHotProductIsALookUpAndStrayIdsGiveZeros) {
  const auto embedding = [](const std::vector<int64_t>& classes, float last_weight) {
    Net net;
    const ValueId ids = net.input({2, 4, 1}, DType::I64);
    const ValueId hot = net.apply(Fn::Equal, {ids, net.add_constant(Tensor::from_integers({1, 1, 3}, classes))});
    const Tensor weights = Tensor::from_floats({3, 2}, {1, 2, 3, 4, 5, last_weight});
    net.output(net.matmul(net.cast(hot, DType::F32), net.add_constant(weights)));
    return net;
  };
  const Net net = embedding({0, 1, 2}, 6);
  const Graph graph = optimized_for_cpu(net);
  EXPECT_EQ(count_of<op::MatMul>(graph), 0);
  const std::vector<Tensor> ids{Tensor::from_integers({2, 4, 1}, {0, 1, 2, 3, 4, -1, -3, int64_t{1} << 40})};
  EXPECT_TRUE(close(run_plan(*cpu_plan(graph), graph, ids), reference::evaluate(net, ids), 0));
  EXPECT_EQ(count_of<op::MatMul>(optimized_for_cpu(embedding({0, 2, 1}, 6))), 1);
  EXPECT_EQ(count_of<op::MatMul>(optimized_for_cpu(embedding({0, 1, 2}, INFINITY))), 1);
}

}  // namespace
}  // namespace pn::test
