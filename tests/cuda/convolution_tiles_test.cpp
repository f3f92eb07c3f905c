// Convolutions, chains and stems on the tensor cores.
#include "cuda/stored_net.h"

namespace pn::cuda {
namespace {

struct ConvCase {
  const char* name;
  const char* family;
  DType type;
  Shape input;
  ConvShape form;
};

class TensorCoreConv : public ::testing::TestWithParam<ConvCase> {};

void check_convolution(const ConvCase& layer, StoredNet& net, const Sizes& input) {
  const ValueId sums = net.narrow_weights(net.conv(net.activation(input), layer.form));
  Shape per_channel(layer.input.size() - 1, 1);
  per_channel[0] = layer.form.channels;
  net.finish(sums, per_channel, net.activation(Sizes(net.sizes(sums))));
  net.check(layer.family);
}

TEST_P(TensorCoreConv, MatchesTheReference) {
  StoredNet net(GetParam().type);
  check_convolution(GetParam(), net, GetParam().input);
}

TEST_P(TensorCoreConv, MatchesItAtOpenSizes) {
  const ConvCase& layer = GetParam();
  StoredNet net(layer.type);
  Sizes input = layer.input;
  net.points.resize(4);
  for (size_t axis = 0; axis < input.size(); axis += axis == 0 ? 2 : 1) {
    const int64_t usual = layer.input[axis];
    const Shape values = axis == 0 ? Shape{usual, 3, 1, 0} : Shape{usual, usual + int64_t(axis) + 1, 2, 3};
    input[axis] = net.open(std::ranges::min(values), std::ranges::max(values), usual);
    for (size_t i = 0; i < values.size(); ++i) net.points[i].push_back(values[i]);
  }
  check_convolution(layer, net, input);
}

TEST(TensorCoreTiles, ALongFilterOverAZeroPointReadsAPaddedCopy) {
  StoredNet net(DType::U8);
  const ValueId x = net.activation({2, 32, 120});
  const ValueId sums = net.narrow_weights(net.conv(x, {.channels = 32, .kernel = 101, .groups = 2}));
  net.name_layer(net.nodes.back().name + "/padded");
  net.finish(sums, {32, 1}, x);
  net.check("wgmma");
}

// Only large layers would choose these, but a route may name any tile.
TEST(TensorCoreTiles, LargeAndUnevenOnesMatchTheReference) {
  StoredNet net(DType::F16);
  net.named_tiles = {"gemm.48x32.w1k8",  "gemm.80x64.w2k4",   "gemm.112x64.w2k4",  "gemm.48x128.w2k2",
                     "gemm.96x128.w4k2", "gemm.128x128.w4k1", "gemm.192x128.w8k1", "gemm.96x256.w8k1"};
  const ConvCase layer{"", "gemm", DType::F16, {2, 72, 13, 11}, {.channels = 136, .kernel = 3}};
  check_convolution(layer, net, layer.input);
}

// Three tiles of columns seldom divide the workers, so these also move from one to another.
TEST(TensorCoreTiles, TeamsAndPairsMatchTheReference) {
  for (const bool is_open : {false, true}) {
    StoredNet net(DType::F16);
    net.named_tiles = {"wgmma.64x96.g1b1t3p", "wgmma.128x96.g2b1t2", "wgmma.128x192.g1b1t2p", "wgmma.128x192.g2b1p"};
    const int64_t usual = rows_for_rounds(128);
    const Size rows = is_open ? net.open(0, usual + 300, usual) : usual;
    if (is_open) net.points = {{usual + 300}, {129}, {0}};
    const ValueId sums = net.narrow_weights(net.matmul(net.tokens({1, rows, 72}), net.weights({72, 280}, -0.1, 0.1)));
    net.finish(sums, {280}, net.tokens({1, rows, 280}));
    net.check("wgmma");
  }
}

TEST(TensorCoreTiles, TeamsAndPairsConvolve) {
  StoredNet net(DType::U8);
  net.named_tiles = {"wgmma.patch.64x96.g1b1t2p", "wgmma.patch.128x96.g1b1t2", "wgmma.128x96.g2b1p"};
  const ConvCase layer{"", "wgmma", DType::U8, {rows_for_rounds(160) / 210, 16, 14, 15}, {.channels = 96, .kernel = 3}};
  check_convolution(layer, net, layer.input);
}

INSTANTIATE_TEST_SUITE_P(
    , TensorCoreConv,
    ::testing::Values(
        ConvCase{"GemmRagged", "gemm", DType::F16, {2, 19, 9, 11}, {.channels = 37, .kernel = 3, .stride = 2}},
        ConvCase{"GemmDeep", "gemm", DType::BF16, {1, 256, 7, 7}, {.channels = 64, .kernel = 3}},
        ConvCase{"GemmTf32OneAxis", "gemm", DType::F32, {3, 12, 50}, {.channels = 24, .kernel = 5, .dilation = 2}},
        ConvCase{"GemmInt8", "gemm", DType::I8, {2, 48, 12, 12}, {.channels = 128, .kernel = 3}},
        ConvCase{"GemmUnsigned", "gemm", DType::U8, {1, 40, 12, 2}, {.channels = 32, .kernel = 5}},
        ConvCase{"GemmVolume", "gemm", DType::F16, {2, 19, 5, 6, 7}, {.channels = 24, .kernel = 3, .stride = 2}},
        ConvCase{"Depthwise7", "depthwise", DType::F16, {2, 24, 15, 9}, {.channels = 24, .kernel = 7, .groups = 24}},
        ConvCase{"DepthwiseUnsigned",
                 "depthwise",
                 DType::U8,
                 {2, 40, 9, 12},
                 {.channels = 40, .kernel = 3, .stride = 2, .groups = 40}},
        ConvCase{
            "DepthwiseOneAxis", "depthwise", DType::BF16, {3, 10, 50}, {.channels = 10, .kernel = 15, .groups = 10}},
        ConvCase{"ChainUnsigned", "chain1", DType::U8, {2, 40, 9, 10}, {.channels = 24, .kernel = 3}},
        ConvCase{"ChainOfFewBytes", "chain1", DType::U8, {1, 3, 19, 20}, {.channels = 16, .kernel = 3, .stride = 2}},
        ConvCase{"Stem", "stem1", DType::BF16, {2, 3, 37, 41}, {.channels = 24, .kernel = 3}},
        ConvCase{
            "TiledGroupsThreeAxes", "tiled", DType::F32, {2, 24, 5, 6, 7}, {.channels = 22, .kernel = 3, .groups = 2}},
        ConvCase{"Rows", "wgmma", DType::F16, {2, 96, 20, 21}, {.channels = 256}},
        ConvCase{"RowsUnsigned", "wgmma", DType::U8, {2, 64, 12, 12}, {.channels = 80}},
        ConvCase{"WindowsRagged", "wgmma.64", DType::F16, {2, 19, 9, 11}, {.channels = 37, .kernel = 3, .stride = 2}},
        ConvCase{"WindowsSkipping", "wgmma", DType::BF16, {3, 128, 14, 14}, {.channels = 96, .stride = 2}},
        ConvCase{
            "WindowsTf32OneAxis", "wgmma.64", DType::F32, {3, 12, 50}, {.channels = 24, .kernel = 5, .dilation = 2}},
        ConvCase{"WindowsInt8", "wgmma.128", DType::U8, {2, 160, 22, 23}, {.channels = 128, .kernel = 3, .stride = 2}},
        ConvCase{"VolumeRows", "wgmma", DType::F16, {2, 32, 5, 6, 7}, {.channels = 3}},
        ConvCase{"VolumeWindows", "wgmma.64", DType::F16, {2, 72, 5, 6, 7}, {.channels = 40, .kernel = 3, .stride = 2}},
        ConvCase{"VolumeWindowsDilated",
                 "wgmma.64",
                 DType::I8,
                 {2, 32, 7, 5, 6},
                 {.channels = 32, .kernel = 3, .dilation = 2}},
        ConvCase{"VolumeInt8", "wgmma", DType::U8, {2, 32, 4, 9, 8}, {.channels = 32, .kernel = 3}},
        ConvCase{"VolumePatch", "wgmma.patch", DType::F16, {2, 32, 4, 15, 16}, {.channels = 32, .kernel = 3}},
        ConvCase{"VolumePatchStrided",
                 "wgmma.patch",
                 DType::BF16,
                 {2, 1, 5, 32, 31},
                 {.channels = 32, .kernel = 3, .stride = 2}},
        ConvCase{
            "GroupsInPairs", "wgmma.patch", DType::F16, {2, 120, 15, 16}, {.channels = 120, .kernel = 3, .groups = 5}},
        ConvCase{"GroupsOf56",
                 "wgmma",
                 DType::F16,
                 {1, 224, 9, 9},
                 {.channels = 224, .kernel = 3, .stride = 2, .groups = 4}},
        ConvCase{"GroupsThatWiden", "wgmma", DType::U8, {2, 60, 9, 10}, {.channels = 192, .kernel = 3, .groups = 3}},
        ConvCase{"GroupsPointwise", "wgmma", DType::F32, {2, 30, 70}, {.channels = 21, .groups = 3}},
        ConvCase{"Deep", "wgmma", DType::F16, {1, 512, 7, 7}, {.channels = 128, .kernel = 3}},
        ConvCase{"Patch128Bytes", "wgmma.patch", DType::F16, {2, 128, 20, 23}, {.channels = 64, .kernel = 3}},
        ConvCase{
            "Patch64Bytes", "wgmma.patch", DType::F16, {2, 32, 33, 30}, {.channels = 64, .kernel = 3, .stride = 2}},
        ConvCase{
            "Patch32Bytes", "wgmma.patch", DType::U8, {2, 32, 17, 24}, {.channels = 16, .kernel = 3, .dilation = 2}}),
    [](const auto& info) { return info.param.name; });

// A depthwise layer between two pointwise ones, with the block's input added.
TEST(TensorCoreChain, KeepsBytesBetweenLayers) {
  for (const DType type : {DType::U8, DType::I8, DType::F8E4M3}) {
    StoredNet net(type);
    const ValueId x = net.activation({2, 32, 11, 9});
    const ValueId wide = net.relabel(net.narrow_weights(net.conv(x, {.channels = type == DType::F8E4M3 ? 64 : 48})), 2);
    const std::string layer = net.nodes.back().name;
    const ConvShape middle = type == DType::F8E4M3 ? ConvShape{.channels = 32, .kernel = 3}
                                                   : ConvShape{.channels = 48, .kernel = 3, .groups = 48};
    const ValueId mixed = net.relabel(net.narrow_weights(net.conv(wide, middle)), 2);
    net.finish(net.narrow_weights(net.conv(mixed, {.channels = 32})), {32, 1, 1}, x);
    net.name_layer(layer);
    net.check("chain3", type == DType::F8E4M3 ? 0.25 : 0);
  }
}

TEST(TensorCoreStem, PoolsItsResult) {
  for (const DType type : {DType::F16, DType::U8}) {
    StoredNet net(type);
    const ValueId sums =
        net.narrow_weights(net.conv(net.activation({2, 3, 61, 70}), {.channels = 64, .kernel = 7, .stride = 2}));
    net.output(net.cast(net.relabel(net.pool(net.relabel(sums, 4), op::Combine::Max, 3, 2), 4), DType::F32));
    net.check("stem2");
  }
}

}  // namespace
}  // namespace pn::cuda
