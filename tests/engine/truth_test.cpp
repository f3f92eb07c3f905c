#include "engine/truth.h"

#include <gtest/gtest.h>

#include "reference/evaluate.h"
#include "support/net.h"

namespace pn::engine {
namespace {

constexpr size_t kManyRuns = 1'000'000;  // Too many for the reference evaluator.

TEST(Truth, CopiedResultsLastAndLentOnesAreRight) {
  test::Net net;
  const ValueId first = net.conv(net.input({1, 3, 9, 7}), {.channels = 5, .kernel = 3});
  net.output(first);
  net.output(net.conv(net.silu(first), {.channels = 4}));
  const std::vector<Tensor> one{test::random_tensor({1, 3, 9, 7}, 1)};
  const std::vector<Tensor> two{test::random_tensor({1, 3, 9, 7}, 2)};

  const accuracy::Runner copying = exact_runner(net, kManyRuns);
  const std::vector<Tensor> kept = copying(one);
  EXPECT_TRUE(test::close(copying(two), reference::evaluate(net, two), 1e-5));
  EXPECT_TRUE(test::close(kept, reference::evaluate(net, one), 1e-5));

  precision::Runner lending = lending_runner(net, kManyRuns);
  EXPECT_TRUE(test::close(lending(one, {}), kept, 0));
  const std::vector<Tensor> last = lending(two, {});
  lending = nullptr;
  EXPECT_TRUE(test::close(last, reference::evaluate(net, two), 1e-5));
}

class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = find_backend("cuda").unavailable(); !reason.empty()) GTEST_SKIP() << reason;
  }
};

TEST_F(OnGpu, AConfirmedWitnessGivesTheTruthOfTheWholeBatch) {
  test::Net net;
  net.output(net.softmax(net.linear(net.silu(net.conv(net.input({4, 8, 9, 16}), {.channels = 16, .kernel = 3})), 24)));
  GpuWitness witness(
      net, [&] { return test::random_inputs(net, 1); }, 0);
  const std::vector<Tensor> inputs = test::random_inputs(net, 2);
  EXPECT_TRUE(test::close(witness.runner_for(net).value()(inputs, {}), reference::evaluate(net, inputs), 1e-5));
}

TEST_F(OnGpu, AWitnessThatTheCpuDoesNotConfirmIsNotUsed) {
  test::Net net;
  // The last bits of a long sum depend on its order, and this shows nothing else.
  const ValueId sums = net.add(op::Reduce{op::Combine::Sum, {1}}, {net.sigmoid(net.input({31, 4000}))});
  net.output(net.apply(Fn::Sin, {net.times(sums, net.scalar(1e7))}));
  EXPECT_FALSE(GpuWitness(
                   net, [&] { return test::random_inputs(net); }, 0)
                   .runner_for(net));
}

}  // namespace
}  // namespace pn::engine
