// Kernels that take a whole block of a network: feed-forward layers, and squeeze and excitation.
#include "cuda/stored_net.h"

namespace pn::cuda {
namespace {

ValueId activated(StoredNet& net, ValueId sums, Fn function, ValueId bias) {
  Expr expr;
  expr.apply(function, expr.apply(Fn::Add, expr.input(0, DType::F32), expr.input(1, DType::F32)));
  return net.add(op::Map{expr}, {sums, bias});
}

struct MlpCase {
  const char* name;
  DType type;
  int64_t depth, hidden, channels;
  std::vector<std::string> tiles;
};

class TensorCoreMlp : public ::testing::TestWithParam<MlpCase> {};

// Rows lie far from zero.
TEST_P(TensorCoreMlp, TakesTheNormBeforeItAlong) {
  const MlpCase& block = GetParam();
  StoredNet net(block.type);
  const int64_t most = rows_for_rounds(200);
  const Size rows = net.open(0, most, most);
  net.points = {{most}, {1}, {0}, {130}};
  net.named_tiles = block.tiles;
  const ValueId x = net.plus(net.input({rows, block.depth}), net.scalar(3));
  const ValueId normal = net.add(op::Normalize{1, 1e-5, block.depth != 40}, {x});
  const std::string layer = net.nodes.back().name;
  const ValueId scaled = net.relabel(net.times(normal, net.weights({block.depth}, 0.5, 1)), 2.5);
  const ValueId wide = net.narrow_weights(net.matmul(scaled, net.weights({block.depth, block.hidden}, -0.1, 0.1)));
  const ValueId hidden = net.relabel(activated(net, wide, Fn::Gelu, net.weights({block.hidden})), 2);
  const ValueId sums = net.narrow_weights(net.matmul(hidden, net.weights({block.hidden, block.channels}, -0.1, 0.1)));
  net.finish(sums, {block.channels}, net.input({rows, block.channels}));
  net.name_layer(layer);
  net.check("mlp3");
}

INSTANTIATE_TEST_SUITE_P(, TensorCoreMlp,
                         ::testing::Values(MlpCase{"WeightsStay", DType::F16, 96, 192, 96, {"mlp3.g3"}},
                                           MlpCase{"WeightsStream", DType::F16, 192, 384, 192, {"mlp3.g2"}},
                                           MlpCase{"Ragged", DType::BF16, 40, 80, 20, {"mlp3.g1"}},
                                           MlpCase{"Int8", DType::U8, 72, 160, 64, {"mlp3.g2"}},
                                           MlpCase{"Fp8", DType::F8E4M3, 128, 128, 48, {"mlp3.g3"}}),
                         [](const auto& info) { return info.param.name; });

TEST(TensorCoreBlocks, TwoPointwiseConvolutions) {
  StoredNet net(DType::I8);
  const ValueId x = net.activation({2, 56, 9, 11});
  const ValueId wide = net.narrow_weights(net.conv(x, {.channels = 112}));
  const std::string layer = net.nodes.back().name;
  net.finish(net.narrow_weights(net.conv(net.relabel(net.relu(wide), 2), {.channels = 56})), {56, 1, 1}, x);
  net.name_layer(layer);
  net.check("mlp2");
}

TEST(TensorCoreBlocks, TwoProductsOfBytesInAChain) {
  StoredNet net(DType::U8);
  const ValueId wide = net.narrow_weights(net.matmul(net.tokens({1, 70, 48}), net.weights({48, 80})));
  const std::string layer = net.nodes.back().name;
  const ValueId hidden = net.relabel(activated(net, wide, Fn::Silu, net.weights({80})), 2);
  net.finish(net.narrow_weights(net.matmul(hidden, net.weights({80, 40}))), {40}, net.input({1, 70, 40}));
  net.name_layer(layer);
  net.check("chain2");
}

/// The tiles are one block, chunks of pixels, tiles of channels of which the last overlaps, and both.
/// In 8 bits, the largest pixels lie beyond the pooling's grid, and are clipped.
void check_squeeze(DType type, bool has_matrices, const std::string& family, const std::vector<std::string>& tiles) {
  StoredNet net(type);
  const Size images = net.open(1, 3, 2);
  net.points = {{2}, {3}};
  if (unavailable_reason().empty() && build_target(0).facts.has_clusters) {
    for (const std::string& tile : tiles) net.named_tiles.push_back(fmt::format("{}.{}", family, tile));
  }
  const ValueId x = net.activation({images, 88, 9, 7});
  ValueId gate =
      net.relabel(net.add(op::Reduce{has_matrices ? op::Combine::Max : op::Combine::Mean, {2, 3}}, {x}), 0.3);
  const std::string layer = net.nodes.back().name;
  if (has_matrices) gate = net.relabel(net.reshape(gate, {images, 88}), 0.3);
  for (const int64_t width : {22, 88}) {
    const ValueId sums =
        net.narrow_weights(has_matrices ? net.matmul(gate, net.weights({110 - width, width}, -0.3, 0.3))
                                        : net.conv(gate, {.channels = width}));
    gate = net.relabel(activated(net, sums, width == 22 ? Fn::Silu : Fn::Tanh,
                                 net.weights(has_matrices ? Shape{width} : Shape{width, 1, 1})),
                       1);
  }
  if (has_matrices) gate = net.alike(net.reshape(gate, {images, 88, 1, 1}));
  net.output(net.cast(net.pool(net.alike(net.times(x, gate)), op::Combine::Max, 1), DType::F32));
  net.name_layer(layer);
  net.check(family);
}

TEST(TensorCoreBlocks, SqueezeAndExcitation) {
  check_squeeze(DType::F16, false, "squeeze4", {"63x88.w6", "8x88.w4", "63x24.w4", "32x24.w8"});
  check_squeeze(DType::U8, true, "squeeze4", {"32x24.w4"});
  check_squeeze(DType::F32, false, "squeeze4", {"63x24.w4"});
  check_squeeze(DType::BF16, true, "squeeze3", {"16x48.w4"});
}

// With more tiles than the GPU has clusters, each barrier goes through several phases.
TEST(TensorCoreBlocks, ChainInACluster) {
  if (unavailable_reason().empty() && !build_target(0).facts.has_clusters) GTEST_SKIP() << "needs sm_90";
  for (const DType type : {DType::F16, DType::U8}) {
    StoredNet net(type);
    net.named_tiles = {"chain3.3x5.c2.w4", "chain3.4x4.c4.w8"};
    const ValueId x = net.activation({rows_for_rounds(77) / 77, 64, 9, 11});
    const ValueId first = net.relabel(net.narrow_weights(net.conv(x, {.channels = 64})), 2);
    const std::string layer = net.nodes.back().name;
    const ValueId second =
        net.relabel(net.narrow_weights(net.conv(first, {.channels = 64, .kernel = 3, .groups = 64})), 2);
    net.finish(net.narrow_weights(net.conv(second, {.channels = 64})), {64, 1, 1}, x);
    net.name_layer(layer);
    net.check("chain3");
  }
}

TEST(TensorCoreBlocks, GroupNormInACluster) {
  StoredNet net(DType::F16);
  const Size width = net.open(1, 40, 40);
  net.points = {{40}, {1}, {23}};
  const ValueId x = net.activation({2, 48, 17, width});
  const ValueId normal = net.add(op::Normalize{2}, {net.alike(net.reshape(x, {2, 4, width * 12 * 17}))});
  net.name_layer();
  net.output(net.pool(net.reshape(normal, {2, 48, 17, width}), op::Combine::Max, 1));
  if (unavailable_reason().empty() && !build_target(0).facts.has_clusters) GTEST_SKIP() << "needs sm_90";
  net.check("c");
}

}  // namespace
}  // namespace pn::cuda
