// Attention and its masks on the tensor cores.
#include "cuda/stored_net.h"

namespace pn::cuda {
namespace {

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

// Three windows' masks repeat for each image, beside a bias for each head. One bias is too large for FP16.
TEST(TensorCoreMasks, ConstantBiasesOfWindows) {
  for (const bool is_large : {false, true}) {
    StoredNet net(DType::F16);
    const Size images = net.open(1, 3, 2);
    net.points = {{2}, {3}};
    const auto heads = [&] {
      return net.alike(net.reshape(net.tokens({1, images * 3, 2, 49, 32}), {images * 3, 2, 49, 32}));
    };
    Tensor hidden = test::random_tensor({1, 3, 1, 49, 49}, 5);
    for (int64_t i = 0; i < hidden.count(); ++i) hidden.set_real(i, hidden.real(i) > 0.5 && i % 49 > 0 ? -1e9 : 0);
    const ValueId windows = net.add(op::Broadcast{{images, 3, 2, 49, 49}}, {net.add_constant(hidden)});
    const ValueId bias = is_large ? net.add_constant(Tensor::filled(DType::F32, {2, 1, 1}, -1e5))
                                  : net.weights({1, 2, 49, 49}, 300, 304);
    net.output(net.add(op::Attention{0.7},
                       {heads(), heads(), heads(), net.plus(net.reshape(windows, {images * 3, 2, 49, 49}), bias)}));
    net.name_layer();
    net.check("flash.", is_large ? 0.02 : 0.004);
  }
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

/// Both maps depend on an element's place, and the weights do not add up to one. The batch is regrouped between the
/// steps, and all heads share their keys.
void check_mapped_attention(StoredNet& net, const Size& queries, const Size& keys, int64_t depth, int64_t width) {
  const auto heads = [&](const Sizes& shape) { return net.alike(net.reshape(net.tokens({1, shape.count()}), shape)); };
  const ValueId products =
      net.matmul(heads({2, 3, queries, depth}), net.alike(net.transpose(heads({2, 1, keys, depth}), {0, 1, 3, 2})));
  net.name_layer();
  const ValueId capped = net.reshape(net.apply(Fn::Tanh, {products}), {6, queries, keys});
  const ValueId scores = net.times(capped, net.times(net.input({6, 1, keys}), net.scalar(5)));
  const ValueId weights = net.apply(Fn::Sqrt, {net.softmax(scores)});
  const ValueId scaled = net.times(net.reshape(weights, {3, 2, queries, keys}), net.input({2, queries, 1}));
  net.output(net.transpose(net.matmul(scaled, heads({3, 2, keys, width})), {0, 2, 1, 3}));
  net.check("flash3");
}

TEST(TensorCoreMappedAttention, InOneChunk) {
  StoredNet net(DType::F16);
  net.named_tiles = {"flash3.32x32.k1x112", "flash3.16x16.k4x32"};
  check_mapped_attention(net, 37, 101, 20, 25);
}

TEST(TensorCoreMappedAttention, InTwoPasses) {
  StoredNet net(DType::BF16);
  check_mapped_attention(net, 20, 1100, 16, 16);
}

TEST(TensorCoreMappedAttention, AtOpenLengths) {
  StoredNet net(DType::F16);
  const Size queries = net.open(0, 40, 20), keys = net.open(1, 200, 64);
  net.points = {{40, 200}, {17, 64}, {1, 1}, {0, 5}, {3, 129}};
  check_mapped_attention(net, queries, keys, 32, 16);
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
