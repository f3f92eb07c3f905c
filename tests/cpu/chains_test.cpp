// Layers that run depth first give the bits that they give one after another.
#include "cpu/harness.h"

namespace pn::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::string_view kChained = "-cpu:tactic=direct -cpu:depth_first=on";

ValueId random_layer(Net& net, ValueId x, Random& random) {
  const int64_t channels = net.sizes(x)[1].number();
  const int64_t kernel = 2 * random.integer(0, 2) + 1;
  const int64_t stride = random.chance(0.25) ? 2 : 1;
  const int64_t style = random.integer(0, 5);
  if (style == 0) return net.pool(x, random.chance(0.5) ? op::Combine::Max : op::Combine::Mean, 3, stride);
  const int64_t wider = random.chance(0.5) ? 16 * random.integer(1, 5) : random.integer(2, 40);
  const ValueId y = style < 3 ? net.conv(x, {channels, kernel, stride, channels, random.integer(1, 2)})
                    : style < 5
                        ? net.conv(x, {.channels = wider})
                        : net.conv(x, {.channels = 6, .kernel = 3, .stride = stride, .pad = random.integer(1, 4)});
  return random.chance(0.5) ? net.relu(y) : net.apply(Fn::HardSwish, {y});
}

TEST(CpuChains, ChangeNoBitOverManyBands) {
  Random random(1);
  int chained = 0;
  for (int round = 0; round < 40; ++round) {
    Net net(round);
    ValueId x =
        net.conv(net.input({random.integer(1, 2), 3, random.integer(1, 90), random.integer(1, 120)}), {.channels = 48});
    for (int64_t left = random.integer(1, 5); left > 0; --left) x = random_layer(net, x, random);
    net.output(x);
    const std::vector<Tensor> inputs = random_inputs(net);
    const auto plan = cpu_plan(net, kChained);
    const auto plain = cpu_plan(net, "-cpu:tactic=direct -cpu:depth_first=off");
    chained += plan->steps().size() < plain->steps().size();
    ASSERT_TRUE(close(run_plan(*plan, net, inputs), run_plan(*plain, net, inputs), 0)) << net.text();
  }
  EXPECT_GT(chained, 25);
}

TEST(CpuChains, MatchTheReferenceAtEverySize) {
  Net net;
  const ValueId x = net.conv(net.input({net.open(1, 2), 3, net.open(1, 30), net.open(1, 30)}), {.channels = 8});
  const ValueId wide = net.relu(net.conv(x, {.channels = 32}));
  const ValueId mixed = net.relu(net.conv(wide, {.channels = 32, .kernel = 3, .groups = 32}));
  net.output(net.pool(net.plus(net.conv(mixed, {.channels = 8}), x), op::Combine::Max, 3, 2));
  EXPECT_THAT(tactics_of(*cpu_plan(net, kChained)),
              Contains(::testing::MatchesRegex("direct.*depthwise.*direct.*pool")));
  expect_at_all_sizes(net, 8, {std::string(kChained)});
}

TEST(CpuChains, StopAtAnImageThatIsReadAgainOrGivenOtherRows) {
  for (const bool reshapes : {false, true}) {
    Net net;
    ValueId x = net.conv(net.input({1, 4, 12, 10}), {.channels = 16, .kernel = 3});
    if (!reshapes) net.output(net.apply(Fn::Neg, {x}));
    net.output(net.conv(reshapes ? net.reshape(x, {1, 16, 10, 12}) : x, {.channels = 16, .kernel = 3, .groups = 16}));
    EXPECT_THAT(tactics_of(*cpu_plan(net, kChained)), Not(Contains(HasSubstr("+"))));
  }
}

TEST(CpuChains, SpareTheMemoryOfLargeImagesByDefault) {
  Net net;
  const ValueId wide = net.conv(net.input({1, 4, 512, 64}), {.channels = 64, .kernel = 3, .groups = 1});
  net.output(net.conv(net.conv(net.conv(wide, {.channels = 64}), {.channels = 64, .kernel = 3, .groups = 64}),
                      {.channels = 4}));
  EXPECT_LT(cpu_plan(net, "-cpu:threads=one")->activation_bytes(), net[wide].count().number());
}

}  // namespace
}  // namespace pn::test
