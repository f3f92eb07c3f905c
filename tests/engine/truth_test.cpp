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

}  // namespace
}  // namespace pn::engine
