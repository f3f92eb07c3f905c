// The weighted sums of Gathers that a linear or cubic Resize becomes.
#include "cpu/harness.h"

namespace pn::test {
namespace {

using ::testing::Contains;

/// With `rest`, the Map goes on to add the image's first Gather (1) or another image (2).
ValueId resampled(Net& net, ValueId x, int64_t axis, int64_t outputs, int64_t taps, int rest, Random& random) {
  Shape along(net.sizes(x).size() - axis, 1);
  along[0] = outputs;
  std::vector<ValueId> operands;
  Expr expr;
  int32_t sum = kNone;
  for (int64_t tap = 0; tap < taps; ++tap) {
    std::vector<int64_t> positions(outputs);
    for (int64_t& position : positions) position = random.integer(-1, net.sizes(x)[axis].low() - 1);
    operands.push_back(net.add(op::Gather{axis}, {x, net.add_constant(Tensor::from_integers({outputs}, positions))}));
    operands.push_back(net.weights(along));
    const int32_t picked = expr.input(2 * tap, DType::F32);
    const int32_t term = expr.apply(Fn::Mul, picked, expr.input(2 * tap + 1, DType::F32));
    sum = tap == 0 ? term : expr.apply(Fn::Add, sum, term);
  }
  if (rest == 2) operands.push_back(net.input(net.sizes(operands[0])));
  if (rest > 0) expr.apply(Fn::Sub, sum, rest == 1 ? 0 : expr.input(2 * taps, DType::F32));
  return net.add(op::Map{expr}, operands);
}

TEST(CpuResample, MatchesTheReferenceAlongAnyAxisInAnyLayout) {
  Random random(1);
  for (int round = 0; round < 60; ++round) {
    Net net(round);
    const Shape shape{random.integer(1, 2), random.integer(1, 40), random.integer(2, 9), random.integer(2, 30)};
    const ValueId x = scrambled_input(net, shape, random, round % 5 == 0 ? DType::BF16 : DType::F32);
    const int rest = round % 3;
    net.output(resampled(net, x, random.integer(0, 3), random.integer(1, 25), random.integer(2, 4), rest, random));
    EXPECT_THAT(tactics_of(*cpu_plan(net)), Contains(rest == 1 ? "gather" : "resample")) << net.text();
    expect_like_reference(net, round % 5 == 0 ? 1e-2 : 2e-5);
  }
}

TEST(CpuResample, FollowsOpenSizes) {
  Random random(2);
  Net net;
  const ValueId x = net.conv(net.input({net.open(0, 3), 3, net.open(4, 20), net.open(5, 20)}), {.channels = 19});
  net.output(resampled(net, resampled(net, x, 3, 11, 2, 0, random), 2, 9, 2, 2, random));
  EXPECT_THAT(tactics_of(*cpu_plan(net)), Contains("resample").Times(2));
  expect_at_all_sizes(net);
}

}  // namespace
}  // namespace pn::test
