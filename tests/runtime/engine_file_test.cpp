#include <gmock/gmock.h>

#include "reference/evaluate.h"
#include "runtime/runtime.h"
#include "support/net.h"

namespace pn::engine {
namespace {

constexpr int64_t kWidth = 32;

Variant product_over(int64_t least, int64_t most, const Tensor& weights) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::F32, {Size(Symbol{0, least, most, least}), kWidth});
  graph.add_output("y", graph.add(op::MatMul{}, {x, graph.add_constant(weights, "the weights")}));
  Choices choices;
  return {Signature::of(graph), find_backend("cpu").create({})->lower(graph, choices)};
}

Engine two_profiles() {
  const Tensor weights = test::random_tensor({kWidth, kWidth}, 1);
  return {.backend = "cpu",
          .variants = {product_over(1, 4, weights), product_over(9, 20, test::random_tensor({kWidth, kWidth}, 1))},
          .examples = {Tensor::filled(DType::F32, {}, 3)}};
}

TEST(EngineFile, HoldsEqualWeightsOnceNamedAndAligned) {
  const std::string bytes = engine_bytes(two_profiles());
  const Tensor weights = test::random_tensor({kWidth, kWidth}, 1);
  const size_t start = bytes.find(weights.bytes());
  ASSERT_NE(start, std::string::npos);
  EXPECT_EQ(start % 64, 0);
  EXPECT_EQ(bytes.rfind(weights.bytes()), start);
  EXPECT_THAT(bytes, testing::HasSubstr("the weights"));
  EXPECT_TRUE(engine_bytes(parse_engine(bytes, "copy")) == bytes);
}

TEST(EngineFile, AChangeToAnyByteIsNoticed) {
  const std::string bytes = engine_bytes(two_profiles());
  for (size_t i = 0; i < bytes.size(); i += i < 100 || i + 100 > bytes.size() ? 1 : 7) {
    std::string damaged = bytes;
    damaged[i] = static_cast<char>(damaged[i] ^ 1 << i % 8);
    EXPECT_THROW(parse_engine(damaged, "damaged"), Error) << i;
  }
}

TEST(Context, GoesBetweenProfilesAndSurvivesARefusal) {
  Context context(std::make_shared<Runtime>(parse_engine(engine_bytes(two_profiles()), "copy")));
  for (const int64_t rows : {3, 20, 1, 9}) {
    const Tensor x = test::random_tensor({rows, kWidth}, rows);
    EXPECT_THROW(context.set_shapes({{6, kWidth}}), Error);
    const auto expected = reference::evaluate(op::MatMul{}, {x, test::random_tensor({kWidth, kWidth}, 1)});
    EXPECT_TRUE(test::close(context.run({x}), expected, 1e-5));
  }
}

}  // namespace
}  // namespace pn::engine
