// Seeded convolutions, matrix products, pools and attention, of odd sizes, in every layout and storage.
#include "cpu/harness.h"

namespace pn::test {
namespace {

struct Storages {
  DType x = DType::F32, weights = DType::F32, out = DType::F32;
  double tolerance = 3e-5;
};

Storages random_storages(Random& random) {
  constexpr Storages kMixes[] = {{},
                                 {},
                                 {},
                                 {DType::BF16, DType::BF16, DType::F32},
                                 {DType::F32, DType::BF16, DType::BF16, 1e-2},
                                 {DType::F16, DType::F16, DType::F16, 2e-3},
                                 {DType::U8, DType::I8, DType::F32},
                                 {DType::I8, DType::I8, DType::F32},
                                 {DType::U8, DType::I8, DType::U8, 0},
                                 {DType::U8, DType::I8, DType::I8, 0}};
  return kMixes[random.integer(0, std::size(kMixes) - 1)];
}

ValueId random_weights(Net& net, const Shape& shape, int64_t channel_axis, DType type, Random& random) {
  const double reach = std::sqrt(3.0 * shape[channel_axis] / element_count(shape));
  if (type == DType::F32 && random.chance(0.2)) return net.times(net.input(shape), net.scalar(reach));
  if (type != DType::I8) return net.weights(shape, -reach, reach, type);
  const ValueId weights = net.weights(shape, -127, 127, type);
  Quantization quantization{.axis = channel_axis};
  for (int64_t i = 0; i < shape[channel_axis]; ++i) quantization.scales.push_back(random.real(0.5, 1) * reach / 127);
  net[weights].quantization = quantization;
  return weights;
}

/// Adds one Map of the kind that products absorb, and checks the result.
void expect_product(Net& net, ValueId product, const Storages& storages, Random& random) {
  constexpr Fn kActivations[] = {Fn::Relu,    Fn::Silu, Fn::Gelu, Fn::GeluTanh, Fn::HardSwish,
                                 Fn::Sigmoid, Fn::Min,  Fn::Max,  Fn::Neg};
  const Shape shape = net.shape(product);
  net[product].type = DType::F32;
  std::vector<ValueId> operands{product};
  Expr expr;
  int32_t x = expr.input(0, DType::F32);
  const auto add = [&](ValueId addend) {
    operands.push_back(addend);
    x = expr.apply(Fn::Add, x, expr.input(std::ssize(operands) - 1, DType::F32));
  };
  const int64_t residual = random.integer(0, 2);
  if (random.chance(0.3)) add(net.weights({shape.back()}));
  if (residual == 1) add(scrambled_input(net, shape, random, storages.x));
  const Fn activation = kActivations[random.integer(0, std::size(kActivations) - 1)];
  if (activation == Fn::Max) {
    x = expr.apply(Fn::Max, x, expr.apply(Fn::Mul, x, expr.constant(0.1, DType::F32)));
  } else if (activation == Fn::Min) {
    const int32_t floored = expr.apply(Fn::Max, x, expr.constant(-0.5, DType::F32));
    x = expr.apply(Fn::Min, floored, expr.constant(0.75, DType::F32));
  } else {
    x = expr.apply(activation, x);
  }
  if (residual == 2) add(scrambled_input(net, shape, random, storages.x));
  const ValueId result = stored_as(net, net.add(op::Map{expr}, operands), storages.out);
  // A byte may be off by one step, which an offset of 8 turns into a small relative error.
  net.output(is_float(storages.out) ? net.apply(Fn::Neg, {result}) : net.plus(result, net.scalar(8)));
  const bool rounds_input = storages.weights == DType::BF16 && storages.x == DType::F32;
  expect_like_reference(net, !is_float(storages.out) ? 3e-3 : rounds_input ? 2e-2 : storages.tolerance);
}

struct RandomWindow {
  op::Window window;
  Shape kernel, extents;

  RandomWindow(int64_t rank, Random& random) {
    const bool plain = random.chance(0.5);
    const int64_t side = random.chance(0.6) ? 3 : 2 * random.integer(0, 3) + 1;
    for (int64_t axis = 0; axis < rank; ++axis) {
      kernel.push_back(plain && rank < 3 ? side : random.integer(1, 4));
      window.strides.push_back(random.chance(0.7) ? 1 : random.integer(2, 3));
      window.dilations.push_back(plain ? 1 : random.integer(1, 3));
      const int64_t reach = (kernel.back() - 1) * window.dilations.back();
      window.pad_before.push_back(plain ? reach / 2 : random.integer(0, reach / 2));
      window.pad_after.push_back(plain ? reach / 2 : random.integer(0, reach / 2));
      extents.push_back(reach + random.integer(1, rank == 1 ? 70 : rank == 2 ? 9 : 3));
    }
  }

  static Shape joined(Shape first, const Shape& rest) {
    first.insert(first.end(), rest.begin(), rest.end());
    return first;
  }
};

TEST(CpuProducts, PairedProductsAreAccurateWhateverTheScales) {
  constexpr int64_t kDepth = 141, kColumns = 135;
  Random random(3);
  const auto scales = [&](int64_t count) {
    std::vector<double> all(count);
    for (double& scale : all) scale = std::pow(10, random.real(-6, 6));
    return all;
  };
  const std::vector<double> by_depth = scales(kDepth), by_column = scales(kColumns);
  Tensor weights(DType::F32, {kDepth, kColumns});
  for (int64_t i = 0; i < weights.count(); ++i) {
    // The first rows are what the tactic samples.
    const double scale = i < 16 * kColumns ? 1 : by_depth[i / kColumns];
    weights.set_real(i, i % kColumns == 7
                            ? 0
                            : random.real(-0.5, 1) * scale * (i % kColumns < 9 ? by_column[i % kColumns] * 1e-6 : 1));
  }
  for (const int64_t rows : {1, 4, 13, 23, 250}) {
    const std::vector<double> by_row = scales(rows);
    Tensor x(DType::F32, {rows, kDepth});
    for (int64_t i = 0; i < x.count(); ++i) {
      const int64_t row = i / kDepth, step = i % kDepth;
      const double outlier = row % 3 == 1 && step < 2 ? 1e4 : 1;
      const double scale = by_row[row] * by_row[row] * by_row[row] / (step < 16 ? 1 : by_depth[step]);
      x.set_real(i, row == 2 ? 0 : random.real(row % 2 - 1, 1) * outlier * scale);
    }
    Net net;
    net.output(net.matmul(net.input(x.shape()), net.add_constant(weights)));
    for (const std::string& isa : supported_instruction_sets()) {
      Choices choices(Route::parse("-cpu:tactic=paired"));
      const auto plan = cpu_plan(net, choices, isa);
      ASSERT_TRUE(plan->steps()[0].tactic.starts_with("paired"));
      const Tensor y = run_plan(*plan, net, {x})[0];
      for (int64_t i = 0; i < y.count(); ++i) {
        double exact = 0, inputs = 0, column = 0;
        for (int64_t step = 0; step < kDepth; ++step) {
          const double unit = step < 16 ? 1 : by_depth[step];
          const double a = x.real(i / kColumns * kDepth + step), b = weights.real(step * kColumns + i % kColumns);
          exact += a * b;
          inputs += std::pow(a * unit, 2);
          column += std::pow(b / unit, 2);
        }
        ASSERT_NEAR(y.real(i), exact, 1e-6 * std::sqrt(inputs * column)) << isa << ", element " << i;
      }
    }
  }
}

TEST(CpuProducts, SparseAndWholeWeightsAreNeverPaired) {
  for (const bool sparse : {false, true}) {
    Tensor weights = random_tensor({256, 256}, 1, -9, 9);
    for (int64_t i = 0; i < weights.count(); ++i)
      weights.set_real(i, sparse ? weights.real(i) * (i % 256 / 8 == i / 2048) : std::round(weights.real(i)));
    Net net;
    net.output(net.matmul(net.input({64, 256}), net.add_constant(weights)));
    EXPECT_TRUE(cpu_plan(net, "-cpu:tactic=paired")->steps()[0].tactic.starts_with("direct"));
  }
}

TEST(CpuProducts, ConvolutionsMatchTheReference) {
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Net net(seed);
    const bool transposed = seed % 5 == 0;
    const RandomWindow form(random.chance(0.7) ? 2 : random.integer(1, 3), random);
    const bool depthwise = !transposed && random.chance(0.25);
    const int64_t groups = depthwise ? random.integer(2, 70) : random.chance(0.8) ? 1 : random.integer(2, 3);
    const int64_t channels = depthwise ? 1 : random.chance(0.4) ? 4 * random.integer(1, 4) : random.integer(1, 11);
    const int64_t filters = depthwise ? 1 : random.integer(1, transposed || groups > 1 ? 9 : 70);
    const Storages storages = random_storages(random);
    const Shape shape = RandomWindow::joined({random.integer(1, 2), groups * channels}, form.extents);
    const ValueId x = scrambled_input(net, shape, random, storages.x);
    const Shape sides = transposed ? Shape{groups * channels, filters} : Shape{groups * filters, channels};
    const ValueId weights =
        random_weights(net, RandomWindow::joined(sides, form.kernel), transposed, storages.weights, random);
    const Op op = transposed ? Op(op::ConvTranspose{form.window, groups}) : op::Conv{form.window, groups};
    expect_product(net, net.add(op, {x, weights, net.weights({groups * filters})}), storages, random);
  }
}

TEST(CpuProducts, MatrixProductsMatchTheReference) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Net net(seed);
    const int64_t depth = seed % 15 == 0       ? 3300
                          : random.chance(0.5) ? 4 * random.integer(1, 12)
                                               : random.integer(1, 40);
    Shape left{random.integer(1, depth > 100 ? 8 : 40), depth};
    Shape right{depth, random.integer(1, 100)};
    for (int64_t axes = depth > 100 ? 0 : random.integer(0, 2); axes > 0; --axes) {
      const int64_t extent = random.integer(1, 3);
      left.insert(left.begin(), random.chance(0.8) ? extent : 1);
      if (seed % 2 == 1) right.insert(right.begin(), random.chance(0.8) ? extent : 1);
    }
    const Storages storages = random_storages(random);
    const ValueId x = scrambled_input(net, left, random, storages.x);
    const ValueId weights = seed % 4 == 1 && storages.x == DType::F32 && storages.weights == DType::F32
                                ? scrambled_input(net, right, random)
                                : random_weights(net, right, std::ssize(right) - 1, storages.weights, random);
    expect_product(net, net.matmul(x, weights), storages, random);
  }
}

TEST(CpuProducts, WinogradMatchesTheReferenceOverSeveralBlocksAndPanels) {
  Net net;
  const ValueId x = net.conv(net.input({2, 3, 23, 26}), {.channels = 20});
  const ValueId y = net.conv(net.relu(net.conv(x, {.channels = 70, .kernel = 3})), {.channels = 20, .kernel = 3});
  net.output(net.plus(y, x));
  expect_like_reference(net, 3e-5);
  EXPECT_TRUE(cpu_plan(net, "-cpu:tactic=winograd")->steps()[1].tactic.starts_with("winograd"));
  EXPECT_TRUE(cpu_plan(net, "-cpu:tactic=direct")->steps()[1].tactic.starts_with("direct"));
}

TEST(CpuProducts, NarrowWeightsMultiplyInTheirOwnType) {
  for (const DType type : {DType::BF16, DType::I8}) {
    Random random(1);
    Net net;
    const ValueId x = stored_as(net, net.relu(net.input({5, 32})), type == DType::I8 ? DType::U8 : type);
    net.output(net.matmul(x, random_weights(net, {32, 16}, 1, type, random)));
    const cpu::InstructionSet& isa = cpu::instruction_set();
    EXPECT_EQ(cpu_plan(net)->steps().back().type, (type == DType::I8 ? isa.int8 : isa.bf16) ? type : DType::F32);
  }
}

TEST(CpuProducts, PoolsMatchTheReference) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Net net;
    const RandomWindow form(random.chance(0.7) ? 2 : random.integer(1, 3), random);
    const Shape shape = RandomWindow::joined({random.integer(1, 2), random.integer(1, 80)}, form.extents);
    const op::Combine combine = seed % 2 == 0 ? op::Combine::Max : seed % 4 == 1 ? op::Combine::Mean : op::Combine::Sum;
    const ValueId x = scrambled_input(net, shape, random, random_storages(random).x);
    net.output(stored_as(net, net.add(op::Pool{combine, form.kernel, form.window}, {x}), DType::F32));
    expect_like_reference(net);
  }
}

TEST(CpuProducts, AttentionMatchesTheReference) {
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Net net;
    const DType storage = seed % 3 == 0 ? DType::BF16 : DType::F32;
    const int64_t batch = random.integer(1, 2), heads = random.integer(1, 3), queries = random.integer(1, 70);
    const int64_t keys = random.integer(1, 90), depth = random.integer(1, 20);
    std::vector<ValueId> operands;
    for (const Shape& last : {Shape{queries, depth}, {keys, depth}, {keys, random.integer(1, 70)}}) {
      operands.push_back(scrambled_input(net, {batch, heads, last[0], last[1]}, random, storage));
    }
    if (seed % 2 == 0) operands.push_back(net.input({batch, 1, seed % 4 == 0 ? 1 : queries, keys}));
    net.output(stored_as(net, net.add(op::Attention{random.real(-1, 1)}, operands), DType::F32));
    expect_like_reference(net, storage == DType::BF16 ? 2e-2 : 2e-5);
  }
}

}  // namespace
}  // namespace pn::test
