// Matrix products on the tensor cores, with the layers that they take along.
#include "cuda/stored_net.h"

namespace pn::cuda {
namespace {

class TensorCoreProduct : public ::testing::TestWithParam<const char*> {};

TEST_P(TensorCoreProduct, ReadsSlicesAndConcatenationsInPlace) {
  StoredNet net(DType::F16);
  const ValueId wide = net.activation({2, 128, 10, 12});
  const ValueId small = net.alike(net.add(op::Upsample{{1, 1, 2, 2}}, {net.activation({2, 24, 5, 6})}));
  const ValueId joined = net.alike(net.concat({net.alike(net.slice(wide, 1, 64, 40)), small, wide}));
  const ValueId sums = net.narrow_weights(net.conv(joined, {.channels = 64}));
  net.finish(sums, {64, 1, 1}, net.alike(net.slice(wide, 1, 64, 64)));
  net.check(GetParam());
}

TEST_P(TensorCoreProduct, MultipliesTokens) {
  StoredNet net(DType::F16);
  const ValueId sums =
      net.narrow_weights(net.matmul(net.tokens({1, 2, 99, 776}), net.weights({776, 192}, -0.06, 0.06)));
  net.finish(sums, {192}, net.tokens({1, 2, 99, 192}));
  net.check(GetParam());
}

TEST_P(TensorCoreProduct, WritesRowsOfEveryAlignment) {
  StoredNet net(DType::F16);
  net.output(net.narrow_weights(net.matmul(net.tokens({1, 70, 64}), net.weights({64, 201}, -0.2, 0.2))));
  net.check(GetParam());
}

TEST_P(TensorCoreProduct, MultipliesAnyNumberOfTokens) {
  StoredNet net(DType::F16);
  const Size batch = net.open(1, 3, 1);
  const Size length = net.open(0, 200, 50);
  net.points = {{1, 50}, {3, 200}, {1, 1}, {2, 0}, {2, 64}, {1, 129}};
  const ValueId sums =
      net.narrow_weights(net.matmul(net.tokens({1, batch, length, 520}), net.weights({520, 96}, -0.06, 0.06)));
  net.finish(sums, {96}, net.tokens({1, batch, length, 96}));
  net.check(GetParam());
}

// The next product reads the norm as its input, and the one after as its residual. Rows lie far from zero.
TEST_P(TensorCoreProduct, LeavesANormToItsReaders) {
  for (const bool centred : {true, false}) {
    StoredNet net(DType::F16);
    const Size rows = net.open(0, 200, 99);
    net.points = {{99}, {200}, {1}};
    const auto product = [&](ValueId x, int64_t width) {
      return net.narrow_weights(net.matmul(x, net.weights({net.sizes(x).back().number(), width}, -0.1, 0.1)));
    };
    const ValueId first = product(net.tokens({1, rows, 264}), 192);
    const std::string layer = net.nodes.back().name;
    const ValueId normal =
        net.alike(net.add(op::Normalize{2, 1e-5, centred}, {net.alike(net.plus(first, net.scalar(1.5)))}));
    net.finish(product(net.alike(product(normal, 80)), 192), {192}, normal);
    net.name_layer(layer);
    net.check(std::string(GetParam()) + "2", 0.006);
  }
}

// Two heads of queries and one of keys are normalised and rotated, and one of values is left as it is.
TEST_P(TensorCoreProduct, NormalisesAndRotatesHeads) {
  for (const int64_t width : {32, 64}) {
    StoredNet net(DType::F16);
    const Size length = net.open(1, 90, 70);
    net.points = {{70}, {90}, {3}};
    const ValueId cosines = net.alike(net.input({length, width})), sines = net.input({length, width});
    const ValueId all = net.alike(
        net.narrow_weights(net.matmul(net.tokens({1, 2, length, 136}), net.weights({136, 4 * width}, -0.1, 0.1))));
    const auto heads = [&](int64_t first, int64_t count) {
      return net.alike(
          net.reshape(net.alike(net.slice(all, 3, first * width, count * width)), {2, length, count, width}));
    };
    const auto by_head = [&](ValueId x) { return net.alike(net.transpose(x, {0, 2, 1, 3})); };
    const auto rotated = [&](ValueId plain) {
      const ValueId x =
          by_head(net.alike(net.times(net.add(op::Normalize{3, 1e-6, width == 32}, {plain}), net.weights({width}))));
      const auto half = [&](int64_t first) { return net.alike(net.slice(x, 3, first, width / 2)); };
      const ValueId turned = net.concat({net.apply(Fn::Neg, {half(width / 2)}), net.cast(half(0), DType::F32)}, 3);
      Expr expr;
      const auto term = [&](int i) {
        return expr.apply(Fn::Mul, expr.input(i, DType::F32), expr.input(i + 1, DType::F32));
      };
      const int32_t straight = term(0);
      expr.apply(Fn::Add, straight, term(2));
      return net.alike(net.add(op::Map{expr}, {x, cosines, turned, sines}));
    };
    const auto twice = [&](ValueId x) { return net.alike(net.add(op::Broadcast{{2, 2, length, width}}, {x})); };
    net.output(
        net.add(op::Attention{0.3}, {rotated(heads(0, 2)), twice(rotated(heads(2, 1))), twice(by_head(heads(3, 1)))}));
    net.check(std::string(GetParam()) + "5", 0.006);
  }
}

TEST(TensorCoreGate, MultipliesBothMatrices) {
  for (const DType type : {DType::F16, DType::U8}) {
    StoredNet net(type);
    const ValueId x = net.tokens({1, 150, 520});
    const auto product = [&] { return net.narrow_weights(net.matmul(x, net.weights({520, 200}, -0.06, 0.06))); };
    const ValueId first = product();
    const std::string layer = net.nodes.back().name;
    Expr expr;
    expr.apply(Fn::Silu, expr.apply(Fn::Add, expr.input(0, DType::F32), expr.input(1, DType::F32)));
    const ValueId gate = net.add(op::Map{expr}, {first, net.weights({200})});
    net.finish(product(), {200}, gate);
    net.name_layer(layer);
    net.check("wgmma2");
  }
}

INSTANTIATE_TEST_SUITE_P(, TensorCoreProduct, ::testing::Values("gemm", "wgmma"),
                         [](const auto& info) { return info.param; });

TEST(TensorCoreLibraries, FuseWhatTheyCanAndLeaveTheRestToAKernel) {
  if (!unavailable_reason().empty() || device_facts(0).name == "Emulated GPU") GTEST_SKIP() << "needs a real GPU";
  for (const auto& [family, kernel] : {std::pair("cublas", 1), std::pair("cudnn", 3)}) {
    for (const DType type : {DType::F16, DType::F32}) {
      for (const Fn activation : {Fn::Relu, Fn::Silu}) {
        StoredNet net(type);
        const ValueId x = net.alike(net.slice(net.activation({2, 128, 14, 15}), 1, 32, 64));
        const ValueId sums = net.alike(net.narrow_weights(net.conv(x, {.channels = 96, .kernel = kernel})));
        Expr expr;
        expr.apply(activation, expr.apply(Fn::Add, expr.input(0, DType::F32), expr.input(1, DType::F32)));
        const ValueId result = net.alike(net.add(op::Map{expr}, {sums, net.activation({2, 96, 14, 15})}));
        net.output(net.pool(result, op::Combine::Max, 1));
        net.check(family);
      }
    }
  }
}

TEST(TensorCoreBatches, MultiplyComputedOperandsInEitherLayout) {
  for (const bool transposed : {false, true}) {
    StoredNet net(DType::F16);
    const auto operand = [&](int64_t batch, int64_t rows, int64_t columns) {
      return transposed ? net.alike(net.transpose(net.tokens({1, batch, columns, rows}), {0, 1, 3, 2}))
                        : net.tokens({1, batch, rows, columns});
    };
    net.output(net.matmul(operand(3, 70, 136), operand(1, 136, 45)));
    net.name_layer();
    net.check("tiled");
  }
}

TEST(TensorCoreFp8, MultipliesTokens) {
  StoredNet net(DType::F8E4M3);
  const ValueId sums = net.narrow_weights(net.matmul(net.tokens({1, 130, 256}), net.weights({256, 128})));
  net.finish(sums, {128}, net.input({1, 130, 128}));
  net.check("wgmma");
}

}  // namespace
}  // namespace pn::cuda
