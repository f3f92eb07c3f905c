// The tensor-core tactics against the reference, tile by tile. A GPU tries many tiles of each layer, and the emulator,
// which is slow to compile, a few; PACENOTE_TEST_TILES sets how many.
#include <cstdlib>

#include "cuda/compiler/target.h"
#include "cuda/runtime/plan.h"
#include "reference/evaluate.h"
#include "support/net.h"

namespace pn::cuda {
namespace {

using test::ConvShape;

/// States layers with their storage types, as the choice of precision would leave them.
class StoredNet : public test::Net {
 public:
  explicit StoredNet(DType type) : type_(type) {}

  /// An activation, stored by an earlier kernel as the layer's own type.
  ValueId activation(const Sizes& shape) {
    return relabel(add(op::Pool{op::Combine::Max, Shape(shape.size() - 2, 1), unit_window(shape)}, {input(shape)}), 1);
  }
  ValueId tokens(const Sizes& shape) { return relabel(add(op::Reduce{op::Combine::Sum, {0}}, {input(shape)}), 1); }

  /// Gives the weights of the product behind `sums` the layer's type.
  ValueId narrow_weights(ValueId sums) {
    layer_ = nodes.back().name;
    Value& weights = values[nodes.back().inputs[1]];
    const int64_t axis = nodes.back().as<op::Conv>() ? 0 : 1;
    if (size_of(type_) == 1) {
      weights.type = type_ == DType::U8 ? DType::I8 : type_;
      const Shape shape = weights.shape.numbers();
      weights.constant = test::random_tensor(shape, 7, -127, 127, weights.type);
      weights.quantization = {std::vector<float>(shape[axis]), axis};
      for (int64_t i = 0; i < shape[axis]; ++i) {
        weights.quantization->scales[i] = (1 + i % 3) * 0.005F / std::sqrt(element_count(shape) / shape[axis]);
      }
    } else {
      weights.constant = weights.constant->converted(weights.type = type_);
    }
    return sums;
  }

  /// relu(sums * a + other), with a constant for each channel, stored as the layer's type.
  void finish(ValueId sums, const Shape& per_channel, ValueId other) {
    Expr expr;
    const int32_t scaled = expr.apply(Fn::Mul, expr.input(0, DType::F32), expr.input(1, DType::F32));
    expr.apply(Fn::Relu, expr.apply(Fn::Add, scaled, expr.input(2, DType::F32)));
    const ValueId result = relabel(add(op::Map{expr}, {sums, weights(per_channel, 0.5, 1), other}), 4);
    output(cast(result, DType::F32));
  }

  ValueId relabel(ValueId value, float range) {
    labels_.emplace_back(value, range);
    return value;
  }
  /// A view or a concatenation is stored as its inputs are.
  ValueId alike(ValueId value) { return relabel(value, 1); }
  std::vector<Shape> points{{}};
  std::vector<std::string> named_tiles;  // In place of those on offer.
  void name_layer() { layer_ = nodes.back().name; }
  void name_layer(std::string name) { layer_ = std::move(name); }

  /// Compares each of some tiles whose names start with `family`. With open sizes, one plan runs at each of `points`.
  void check(std::string_view family, double tolerance = 0);

 private:
  static op::Window unit_window(const Sizes& shape) {
    const size_t axes = shape.size() - 2;
    return {Shape(axes, 1), Shape(axes, 1), Shape(axes, 0), Shape(axes, 0)};
  }

  DType type_;
  std::string layer_;
  std::vector<std::pair<ValueId, float>> labels_;
};

std::vector<Tensor> run_plan(const Plan& plan, Session* session, const std::vector<Tensor>& inputs,
                             SymbolValues sizes) {
  session->set_sizes(sizes);
  for (size_t i = 0; i < inputs.size(); ++i)
    session->write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  session->enqueue(nullptr);
  std::vector<Tensor> outputs;
  for (const SizedPort& port : program_of(plan).outputs) {
    outputs.emplace_back(port.type, port.shape.at(sizes));
    session->read_output(outputs.size() - 1, outputs.back().data(), Memory::Host, nullptr);
  }
  session->synchronize(nullptr);
  return outputs;
}

void StoredNet::check(std::string_view family, double tolerance) {
  if (const std::string reason = unavailable_reason(); !reason.empty()) GTEST_SKIP() << reason;
  const DeviceFacts device = build_target(0).facts;
  if ((family.starts_with("wgmma") || family == "flashgroup") && !device.has_warpgroups) GTEST_SKIP() << "needs sm_90";
  if (!named_tiles.empty() && device.shared_bytes_per_block < 99 << 10) GTEST_SKIP() << "needs sm_80";
  if (type_ == DType::F8E4M3 && !device.multiplies_fp8) GTEST_SKIP() << "needs sm_89";
  if ((type_ == DType::BF16 || type_ == DType::F32) && !device.multiplies_bf16) GTEST_SKIP() << "needs sm_80";
  for (const auto& [value, range] : labels_) {
    values[value].type = type_;
    if (size_of(type_) == 1) values[value].quantization = {{range / 120}, 0, type_ == DType::U8 ? 125 : 0};
  }
  if (tolerance == 0)
    tolerance = type_ == DType::F8E4M3 ? 0.14 : size_of(type_) == 1 ? 0.09 : type_ == DType::BF16 ? 0.02 : 0.004;

  const auto backend = find_backend("cuda").create({});
  const std::string option = site_option(*find_knob("cuda:tactic"), layer_);
  const Route one_class = Route::parse("-cuda:class_width=whole");
  std::vector<std::string> tiles;
  for (const Site& site : backend->advise(*this, Choices(one_class), 0).sites) {
    if (site.option == option) tiles = site.values;
  }
  std::erase_if(tiles, [&](const std::string& name) { return name.find(family) == std::string::npos; });
  ASSERT_FALSE(tiles.empty());
  const char* asked = std::getenv("PACENOTE_TEST_TILES");
  size_t count = std::min<size_t>(tiles.size(), asked ? std::atoi(asked) : device.name == "Emulated GPU" ? 1 : 6);
  if (!named_tiles.empty()) count = (tiles = named_tiles).size();
  std::vector<Choices> builds;
  for (size_t i = 0; i < count; ++i)
    builds.emplace_back(one_class.with(Route::parse(option + "=" + tiles[i * tiles.size() / count])));
  std::vector<PendingPlan> plans;
  plans.reserve(count);
  for (Choices& choices : builds) plans.push_back(backend->begin_lowering(*this, choices));

  std::vector<std::vector<Tensor>> data, expected;
  for (const Shape& point : points) {
    expected.push_back(reference::evaluate(*this, data.emplace_back(test::random_inputs(*this, 1, point))));
  }
  for (size_t build = 0; build < count; ++build) {
    const auto plan = plans[build]();
    const auto session = plan->load(0)->create_session({});
    for (size_t i = 0; i < points.size(); ++i) {
      EXPECT_TRUE(test::close(run_plan(*plan, session.get(), data[i], points[i]), expected[i], tolerance))
          << builds[build].route().text() << " at " << shape_text(points[i]);
    }
  }
}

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

// Only large layers would choose these, but a route may name any tile.
TEST(TensorCoreTiles, LargeAndUnevenOnesMatchTheReference) {
  StoredNet net(DType::F16);
  net.named_tiles = {"gemm.48x32.w1k8",  "gemm.80x64.w2k4",   "gemm.112x64.w2k4",  "gemm.48x128.w2k2",
                     "gemm.96x128.w4k2", "gemm.128x128.w4k1", "gemm.192x128.w8k1", "gemm.96x256.w8k1"};
  const ConvCase layer{"", "gemm", DType::F16, {2, 72, 13, 11}, {.channels = 136, .kernel = 3}};
  check_convolution(layer, net, layer.input);
}

/// Enough rows that each multiprocessor gets several tiles.
int64_t rows_for_rounds(int64_t rows_in_round) {
  return (unavailable_reason().empty() ? build_target(0).facts.multiprocessors : 1) * rows_in_round + 77;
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

/// PACENOTE_TEST_SEEDS sets how many.
class TensorCoreRandom : public ::testing::TestWithParam<int> {
 protected:
  test::Random random_{static_cast<uint64_t>(GetParam())};
  int64_t one_of(const Shape& values) { return values[random_.integer(0, std::ssize(values) - 1)]; }
};

TEST_P(TensorCoreRandom, GroupsAndVolumes) {
  const int64_t axes = random_.integer(1, 3);
  const int64_t groups = axes == 3 && random_.chance(0.6) ? 1 : random_.integer(2, 5);
  const int64_t depth = one_of({8, 9, 12, 20, 24, 40, 72});
  Shape input{random_.integer(1, 2), groups * depth};
  Shape filter{groups * one_of({1, 6, 8, 24, 28, 48}), depth};
  op::Conv conv{.groups = groups};
  for (int64_t axis = 0; axis < axes; ++axis) {
    filter.push_back(random_.integer(1, 3));
    conv.window.strides.push_back(random_.integer(1, 2));
    conv.window.dilations.push_back(one_of({1, 1, 2}));
    conv.window.pad_before.push_back(random_.integer(0, 2));
    conv.window.pad_after.push_back(random_.integer(0, 2));
    input.push_back((filter.back() - 1) * conv.window.dilations.back() + one_of({1, 2, 5, axis + 1 == axes ? 14 : 8}));
  }
  const DType type = std::array{DType::F16, DType::BF16, DType::F32, DType::I8}[random_.integer(0, 3)];
  StoredNet net(type);
  Shape wider = input;
  wider[1] += 16;
  const ValueId x = net.alike(net.slice(net.activation(wider), 1, one_of({0, 3, 16}), input[1]));
  const double reach = std::sqrt(3.0 * filter[0] / element_count(filter));
  const ValueId sums =
      net.narrow_weights(net.add(conv, {x, net.weights(filter, -reach, reach), net.weights({filter[0]})}));
  Shape per_channel(input.size() - 1, 1);
  per_channel[0] = filter[0];
  net.finish(sums, per_channel, net.activation(Sizes(net.sizes(sums))));
  SCOPED_TRACE(net.text());
  net.check(groups == 1 && random_.chance(0.3) ? "gemm" : "wgmma");
}

TEST_P(TensorCoreRandom, Attention) {
  StoredNet net(random_.chance(0.7) ? DType::F16 : DType::BF16);
  const int64_t batch = random_.integer(1, 2);
  const int64_t heads = random_.integer(1, 3);
  const int64_t queries = one_of({1, 17, 64, 65, 200, 263});
  const int64_t keys = one_of({1, 15, 64, 129, 194, 333, 512});
  const int64_t depth = one_of({1, 8, 24, 33, 64, 72, 136});
  const auto operand = [&](int64_t length, int64_t size) {
    const ValueId tokens = net.alike(net.transpose(net.tokens({1, batch, length, heads, size}), {0, 1, 3, 2, 4}));
    return net.alike(net.reshape(tokens, {batch, heads, length, size}));
  };
  std::vector inputs{operand(queries, depth), operand(keys, depth), operand(keys, one_of({3, 16, 40, 64, 100, 130}))};
  if (random_.chance(0.6)) {
    Tensor mask(DType::F32, {one_of({1, batch}), one_of({1, heads}), one_of({1, queries}), one_of({1, keys, keys})});
    const int64_t width = mask.shape()[3];
    for (int64_t row = 0; row < mask.count(); row += width) {
      const int64_t seen = random_.integer(width / 2, width / 2 + width / 8) + 1;
      for (int64_t key = seen; key < width; ++key) mask.set_real(row + key, key == seen ? 2 : -INFINITY);
    }
    inputs.push_back(net.add_constant(mask));
  }
  net.output(net.add(op::Attention{random_.chance(0.8) ? 0.4 : -0.4}, inputs));
  net.name_layer();
  SCOPED_TRACE(net.text());
  net.check("flashgroup");
}

const char* const kSeeds = std::getenv("PACENOTE_TEST_SEEDS");
INSTANTIATE_TEST_SUITE_P(, TensorCoreRandom, ::testing::Range(0, kSeeds != nullptr ? std::atoi(kSeeds) : 4));

/// Each mask is given as a function of (entry of the batch, query, key).
TEST(TensorCoreMasks, HiddenAndUnmaskedChunksChangeNothing) {
  constexpr int64_t kTokens = 300;
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  using Rule = std::function<float(int64_t, int64_t, int64_t)>;
  const std::pair<Shape, Rule> masks[] = {
      {{kTokens, kTokens}, [](auto, auto query, auto key) { return key > query ? -INFINITY : 0; }},
      {{2, 1, 1, kTokens}, [&](auto entry, auto, auto key) { return key >= 1 + entry * 256 ? kLowest : 0; }},
      {{kTokens, kTokens}, [&](auto, auto query, auto key) { return std::abs(key - query) > 21 ? kLowest : 0; }},
      {{2, 1, kTokens, kTokens},
       [](auto entry, auto query, auto key) {
         return (key + 9 * entry) / 110 == (query + 9 * entry) / 110 ? 0 : -INFINITY;
       }},
      // One query sees nothing, so it weighs all keys alike; another has a bias on a single early key.
      {{2, 1, kTokens, kTokens}, [&](auto entry, auto query, auto key) {
         return key > query || query == 70 * entry + 65 ? kLowest : query == 290 && key == 5 ? 6.0F : 0;
       }}};
  // Each as a constant, and as one that only a kernel can look over.
  for (size_t trial = 0; trial < 2 * std::size(masks); ++trial) {
    const auto& [shape, rule] = masks[trial / 2];
    StoredNet net(DType::F16);
    const auto heads = [&] { return net.alike(net.transpose(net.tokens({1, 2, kTokens, 2, 32}), {0, 1, 3, 2, 4})); };
    std::vector<ValueId> inputs(3);
    for (ValueId& input : inputs) input = net.alike(net.reshape(heads(), {2, 2, kTokens, 32}));
    Tensor mask(DType::F32, shape);
    const int64_t rows = shape.end()[-2];
    for (int64_t i = 0; i < mask.count(); ++i)
      mask.set_real(i, rule(i / kTokens / rows, i / kTokens % rows, i % kTokens));
    inputs.push_back(net.add_constant(mask));
    if (trial % 2 == 1) inputs.back() = net.plus(inputs.back(), net.times(net.input({1}), net.scalar(0)));
    net.output(net.add(op::Attention{0.7}, inputs));
    net.name_layer();
    net.check("flashgroup");
  }
}

// Scores rise along the keys, so that the base of the weights must move; and each block takes several jobs.
TEST(TensorCoreMasks, ManyCausalHeadsWithRisingScores) {
  constexpr int64_t kTokens = 270;
  StoredNet net(DType::F16);
  net.named_tiles = {"flashgroup.128x16.k64t", "flashgroup.192x16.k96"};
  const int64_t heads = rows_for_rounds(77) / 77;
  const auto operand = [&] { return net.tokens({1, heads, kTokens, 16}); };
  const ValueId places = net.reshape(net.count_to(kTokens), {kTokens, 1});
  const ValueId keys =
      net.alike(net.times(net.input({1, heads, kTokens, 16}), net.times(places, net.scalar(1.0 / 32))));
  const ValueId mask = net.times(net.relu(net.minus(net.count_to(kTokens), places)), net.scalar(-1e31));
  net.output(net.add(op::Attention{1}, {operand(), keys, operand(), mask}));
  net.name_layer();
  net.check("flashgroup");
}

struct AttentionCase {
  const char* name;
  const char* family;
  DType type;
  int64_t queries, keys, depth, width;
  bool masked;
};

class TensorCoreAttention : public ::testing::TestWithParam<AttentionCase> {};

TEST_P(TensorCoreAttention, MatchesTheReference) {
  const AttentionCase& layer = GetParam();
  StoredNet net(layer.type);
  const auto heads = [&](int64_t length, int64_t size) {
    return net.alike(net.transpose(net.tokens({1, length, 2, size}), {0, 2, 1, 3}));
  };
  std::vector inputs{heads(layer.queries, layer.depth), heads(layer.keys, layer.depth), heads(layer.keys, layer.width)};
  if (layer.masked) {
    // Whole stretches of keys are hidden, and every key of the first query by the lowest float.
    Tensor mask = test::random_tensor({layer.queries, layer.keys}, 3);
    for (int64_t i = 0; i < mask.count(); ++i) {
      if (i < layer.keys || i % layer.keys < 70) mask.set_real(i, i < layer.keys ? -3.4e38 : -INFINITY);
    }
    inputs.push_back(net.add_constant(mask));
  }
  net.output(net.add(op::Attention{0.7}, inputs));
  net.name_layer();
  net.check(layer.family);
}

TEST_P(TensorCoreAttention, MatchesItAtOpenLengths) {
  const AttentionCase& layer = GetParam();
  StoredNet net(layer.type);
  const Size batch = net.open(1, 3, 1);
  const Size queries = net.open(0, layer.queries + 30, layer.queries);
  const Size keys = net.open(1, layer.keys + 70, layer.keys);
  net.points = {{1, layer.queries + 30, layer.keys + 70}, {3, 65, 64}, {1, 1, 1}, {2, 0, 5}, {2, 17, 129}};
  const auto heads = [&](const Size& length, int64_t size) {
    return net.alike(net.transpose(
        net.alike(net.reshape(net.tokens({1, batch, length, 2, size}), {batch, length, 2, size})), {0, 2, 1, 3}));
  };
  std::vector inputs{heads(queries, layer.depth), heads(keys, layer.depth), heads(keys, layer.width)};
  if (layer.masked) {
    // Keys far beyond a query are hidden, and those before it have no mask.
    const ValueId ahead = net.minus(net.count_to(keys), net.reshape(net.count_to(queries), {queries, 1}));
    inputs.push_back(net.times(net.relu(net.minus(ahead, net.scalar(3))), net.scalar(-1e31)));
  }
  net.output(net.add(op::Attention{0.7}, inputs));
  net.name_layer();
  net.check(layer.family);
}

INSTANTIATE_TEST_SUITE_P(
    , TensorCoreAttention,
    ::testing::Values(AttentionCase{"Image", "flash.", DType::F16, 100, 400, 32, 64, false},
                      AttentionCase{"Masked", "flash.", DType::F16, 197, 197, 64, 64, true},
                      AttentionCase{"LongAndRagged", "flash.", DType::BF16, 37, 1500, 20, 41, true},
                      AttentionCase{"GroupsOnImage", "flashgroup", DType::F16, 100, 400, 32, 64, false},
                      AttentionCase{"GroupsMasked", "flashgroup", DType::F16, 197, 197, 64, 32, true},
                      AttentionCase{"GroupsLongAndRagged", "flashgroup", DType::BF16, 137, 900, 20, 41, true},
                      AttentionCase{"GroupsOfTwoPanels", "flashgroup", DType::F16, 130, 256, 80, 80, false},
                      AttentionCase{"GroupsOfWideHeads", "flashgroup", DType::F16, 70, 100, 300, 400, false}),
    [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace pn::cuda
