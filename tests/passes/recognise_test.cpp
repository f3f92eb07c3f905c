#include "passes/optimized.h"

namespace pn::test {
namespace {

using ::testing::HasSubstr;

/// What becomes of `spell`, applied to an input of shape 2x5x6.
template <class Spell>
std::string recognised(const Spell& spell) {
  Net net;
  net.output(spell(net, net.input({2, 5, 6})));
  return outline(optimized(net));
}

TEST(Activations, AreRecognisedInEveryOrder) {
  EXPECT_EQ(recognised([](Net& n, ValueId x) { return n.times(n.sigmoid(x), x); }), "silu($0)");
  EXPECT_EQ(recognised([](Net& n, ValueId x) { return n.gelu(x); }), "gelu($0)");
  EXPECT_EQ(recognised(hard_swish), "hard_swish($0)");
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId erf = n.apply(Fn::Erf, {n.times(n.scalar(0.70710678), x)});
              return n.times(n.times(x, n.scalar(0.5)), n.plus(n.scalar(1), erf));
            }),
            "gelu($0)");
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId cubic = n.plus(x, n.times(n.apply(Fn::Pow, {x, n.scalar(3)}), n.scalar(0.044715)));
              const ValueId tanh = n.apply(Fn::Tanh, {n.times(cubic, n.scalar(0.7978846))});
              return n.times(x, n.times(n.scalar(0.5), n.plus(tanh, n.scalar(1))));
            }),
            "gelu_tanh($0)");
}

TEST(Activations, LookalikesAreLeftAlone) {
  EXPECT_EQ(recognised([](Net& n, ValueId x) { return n.times(x, n.sigmoid(n.times(x, n.scalar(1.702)))); }),
            "mul($0, sigmoid(mul($0, 1.702)))");
  EXPECT_THAT(recognised([](Net& n, ValueId x) {
                const ValueId line = n.plus(n.times(x, n.scalar(0.2)), n.scalar(0.5));
                return n.times(x, n.apply(Fn::Min, {n.relu(line), n.scalar(1)}));
              }),
              HasSubstr("0.2"));
}

TEST(Normalizations, AreRecognised) {
  EXPECT_EQ(recognised([](Net& n, ValueId x) { return n.layer_norm(x); }), "Normalize add(mul($0, $1), $2)");
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId root = n.apply(Fn::Sqrt, {n.plus(n.mean_of_last(n.times(x, x)), n.scalar(1e-6))});
              return n.times(x, n.over(n.scalar(1), root));
            }),
            "Normalize");
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const op::Reduce mean{op::Combine::Mean, {1}};
              const ValueId centred = n.minus(x, n.add(mean, {x}));
              const ValueId variance = n.add(mean, {n.apply(Fn::Pow, {n.minus(x, n.add(mean, {x})), n.scalar(2)})});
              return n.times(n.apply(Fn::Pow, {n.plus(variance, n.scalar(0.01)), n.scalar(-0.5)}), centred);
            }),
            "Transpose Normalize Transpose");
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId e = n.apply(Fn::Exp, {n.minus(x, n.add(op::Reduce{op::Combine::Max, {1}}, {x}))});
              return n.over(e, n.add(op::Reduce{op::Combine::Sum, {1}}, {e}));
            }),
            "Softmax");
}

/// gain / sqrt(variance + epsilon)
ValueId scale_by(Net& n, ValueId variance) {
  return n.times(n.over(n.scalar(1), n.apply(Fn::Sqrt, {n.plus(variance, n.scalar(1e-3))})), n.weights({6}, 0.5, 1.5));
}

ValueId centred(Net& n, ValueId x) { return n.minus(x, n.mean_of_last(x)); }
ValueId mean_square(Net& n, ValueId x) { return n.mean_of_last(n.times(x, x)); }

/// The variance of `x`, if `other` is the same.
ValueId moment_difference(Net& n, ValueId x, ValueId other) {
  const ValueId mean = n.mean_of_last(other);
  return n.apply(Fn::Max, {n.minus(mean_square(n, x), n.times(mean, mean)), n.scalar(0)});
}

TEST(Normalizations, AreRecognisedWithTheGainInTheScale) {
  EXPECT_EQ(
      recognised([](Net& n, ValueId x) { return n.times(centred(n, x), scale_by(n, moment_difference(n, x, x))); }),
      "Normalize mul($0, $1)");
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId c = centred(n, x);
              return n.times(scale_by(n, moment_difference(n, c, c)), c);
            }),
            "Normalize mul($0, $1)");
  EXPECT_EQ(recognised([](Net& n, ValueId x) { return n.times(x, scale_by(n, mean_square(n, x))); }),
            "Normalize mul($0, $1)");
}

TEST(Normalizations, AreRecognisedWithTheMeanInTheOffset) {
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId s = scale_by(n, mean_square(n, centred(n, x)));
              return n.plus(n.times(x, s), n.minus(n.weights({6}), n.times(n.mean_of_last(x), s)));
            }),
            "Normalize add(mul($0, $1), $2)");
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId s = scale_by(n, moment_difference(n, x, x));
              const ValueId offset = n.times(n.apply(Fn::Neg, {n.mean_of_last(x)}), s);
              return n.plus(n.plus(offset, n.weights({6})), n.times(s, x));
            }),
            "Normalize add(mul($0, $1), $2)");
}

TEST(Normalizations, LookalikesAreLeftAlone) {
  using Spell = ValueId (*)(Net&, ValueId);
  for (const Spell spell : std::initializer_list<Spell>{
           [](Net&n, ValueId x) { return n.times(x, scale_by(n, moment_difference(n, x, x))); },
           [](Net&n, ValueId x) { return n.times(centred(n, x), scale_by(n, mean_square(n, x))); },
           [](Net&n, ValueId x) { return n.times(centred(n, x), scale_by(n, moment_difference(n, x, n.relu(x)))); },
           [](Net&n, ValueId x) {
             const ValueId s = scale_by(n, moment_difference(n, x, x));
             return n.plus(n.times(x, s), n.minus(n.times(n.mean_of_last(x), s), n.weights({6})));
           },
           [](Net&n, ValueId x) {
             const ValueId s = scale_by(n, moment_difference(n, x, x));
             return n.plus(n.times(x, s), n.plus(n.times(n.mean_of_last(x), s), n.weights({6})));
           }}) {
    EXPECT_THAT(recognised(spell), ::testing::Not(HasSubstr("Normalize")));
  }
}

TEST(Normalizations, AMeanOverOtherAxesIsNotAbsorbed) {
  EXPECT_EQ(recognised([](Net& n, ValueId x) {
              const ValueId centred = n.minus(x, n.add(op::Reduce{op::Combine::Mean, {1}}, {x}));
              return n.over(centred, n.apply(Fn::Sqrt, {n.mean_of_last(n.times(centred, centred))}));
            }),
            "Reduce sub($0, $1) Normalize");
}

TEST(Attention, OfTokensWithMergedProjections) {
  Net net;
  net.output(token_attention(net, net.input({2, 5, 16}), 2, net.input({2, 1, 1, 5})));
  EXPECT_EQ(outline(optimized(net), false), "MatMul add($0, $1) Attention MatMul add($0, $1)");
  EXPECT_EQ(count_of<op::Softmax>(optimized(net, "-fuse_attention=off")), 1);
}

TEST(Attention, OfImagesWithTheChannelsFirst) {
  Net net;
  net.output(image_attention(net, net.input({2, 16, 3, 4}), 2));
  EXPECT_EQ(outline(optimized(net), false), "Conv Attention Conv add($0, $1) Conv add($0, $1)");
}

TEST(Attention, WithScaledOperandsAndRegroupedBatches) {
  Net net;
  const ValueId queries = net.reshape(net.times(net.input({2, 3, 4, 8}), net.scalar(0.6)), {6, 4, 8});
  const ValueId keys = net.over(net.input({6, 8, 5}), net.scalar(1.7));
  const ValueId scores = net.plus(net.input({2, 1, 4, 5}), net.reshape(net.matmul(queries, keys), {2, 3, 4, 5}));
  net.output(net.matmul(net.softmax(net.reshape(scores, {6, 4, 5})), net.input({6, 5, 7})));
  EXPECT_EQ(outline(optimized(net), false), "Attention");
}

TEST(Attention, WithKeysOnTheFirstAxisAndSharedValues) {
  Net net;
  const ValueId scores = net.plus(net.matmul(net.input({3, 5, 8}), net.input({8, 4})), net.input({5, 1}));
  const ValueId weights = net.add(op::Softmax{1}, {net.times(scores, net.scalar(0.3))});
  net.output(net.matmul(net.input({7, 5}), weights));
  EXPECT_EQ(outline(optimized(net), false), "mul($0, 0.3) Attention");
}

TEST(Attention, WithFilledScoresAndRowsThatAreWhollyMasked) {
  for (const double fill : {-1e9, -double{INFINITY}}) {
    Net net;
    const ValueId scores = net.matmul(net.input({2, 2, 30, 8}), net.input({2, 2, 8, 2}));
    const ValueId masked = net.apply(Fn::Select, {net.input({30, 2}, DType::Bool), net.scalar(fill), scores});
    const ValueId weights = net.softmax(masked);
    const ValueId guarded = net.apply(Fn::Select, {net.apply(Fn::IsNan, {weights}), net.scalar(0), weights});
    net.output(net.matmul(guarded, net.input({2, 2, 2, 3})));
    const Graph graph = optimized(net);
    EXPECT_EQ(count_of<op::Attention>(graph), 1);
    EXPECT_EQ(outline(graph).find("is_nan") != std::string::npos, std::isinf(fill));
  }
}

TEST(Attention, AFillHidesWhateverTheKeysHold) {
  const auto attended = [](const Tensor& keep, int64_t spoilt_key, double junk) {
    Net net;
    const ValueId queries = net.input({1, 2, 3, 4});
    const ValueId scores = net.matmul(queries, net.transpose(net.input({1, 2, 3, 4}), {0, 1, 3, 2}));
    const ValueId values = net.input({1, 2, 3, 4});
    const ValueId masked = net.apply(Fn::Select, {net.input(keep.shape(), DType::Bool), scores, net.scalar(-1e9)});
    net.output(net.matmul(net.softmax(masked), values));
    const Graph graph = optimized(net);
    EXPECT_EQ(count_of<op::Attention>(graph), 1);
    std::vector<Tensor> inputs = random_inputs(net);
    inputs[1].set_real(spoilt_key * 4, junk);
    inputs[3] = keep.converted(DType::Bool);
    return close(reference::evaluate(graph, inputs), reference::evaluate(net, inputs));
  };
  for (const double junk : {double{NAN}, double{INFINITY}, 1e33, -1e33, 3e38}) {
    EXPECT_TRUE(attended(Tensor::from_integers({3}, {1, 1, 0}), 2, junk)) << junk;
    EXPECT_TRUE(attended(Tensor::from_integers({3, 3}, {1, 0, 0, 1, 1, 0, 1, 1, 0}), 2, junk)) << junk;
  }
  for (const double junk : {1e33, -1e33}) {
    EXPECT_TRUE(attended(Tensor::from_integers({3, 3}, {1, 0, 0, 1, 1, 0, 1, 1, 1}), 1, junk)) << junk;
  }
}

TEST(Attention, KeysFromTheValuesOwnRowsNeedNoGuard) {
  Net net;
  const ValueId x = net.input({2, 5, 8});
  const ValueId scores = net.matmul(x, net.transpose(net.linear(x, 8), {0, 2, 1}));
  const ValueId masked = net.apply(Fn::Select, {net.input({2, 1, 5}, DType::Bool), scores, net.scalar(-1e9)});
  net.output(net.matmul(net.softmax(masked), net.linear(x, 8)));
  EXPECT_EQ(outline(optimized(net), false), "MatMul add($0, $1) select($0, 0, -1e+37) Attention");
}

TEST(Attention, NotWhereTheWeightsAreNeededOrSumAnotherAxis) {
  Net net;
  const ValueId x = net.input({2, 4, 4});
  const ValueId shown = net.softmax(net.matmul(x, x));
  net.output(shown);
  net.output(net.matmul(shown, x));
  net.output(net.matmul(net.add(op::Softmax{1}, {net.matmul(x, net.relu(x))}), x));
  EXPECT_EQ(count_of<op::Attention>(optimized(net)), 0);
}

}  // namespace
}  // namespace pn::test
