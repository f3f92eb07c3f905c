// What the survey proposes from given timings. Needs no GPU.
#include "cuda/lower/moves.h"

#include <gmock/gmock.h>

#include <cmath>

#include "cuda/compiler/target.h"
#include "precision/precision.h"
#include "support/net.h"

namespace pn::cuda {
namespace {

/// Two like pairs of convolutions, with a pooling after each. A last layer keeps the output's layout from the second.
class MovesOfTwoBlocks : public ::testing::Test {
 protected:
  MovesOfTwoBlocks() {
    ValueId x = net_.pool(net_.input({1, 32, 20, 20}), op::Combine::Max, 3);
    for (int block = 0; block < 2; ++block) {
      for (int layer = 0; layer < 2; ++layer) x = net_.conv(x, {.channels = 32, .kernel = 3});
      x = net_.pool(x, op::Combine::Max, 3);
    }
    net_.output(net_.conv(x, {.channels = 16, .kernel = 1}));
    precision::assign(net_, choices_, {precision::Mode::Fp16, {DType::F16}});
  }

  /// Every candidate takes its estimate, but for those that `is_fast`.
  std::vector<Route> moves_if(const std::function<bool(const Candidate&)>& is_fast) {
    const Context context(net_, choices_, device_, true, cache_);
    lower_units(context);
    const Selection estimates(allowed_candidates(context));
    Timings timings;
    for (const std::vector<Candidate>& list : estimates.candidates()) {
      std::vector<double>& times = timings.emplace_back();
      for (const Candidate& candidate : list) times.push_back(is_fast(candidate) ? 0.1 : candidate.microseconds);
    }
    Moves moves;
    moves.add(context, estimates, timings);
    return moves.ranked();
  }

  std::vector<std::string> tactics_under(const Route& route) {
    Choices choices(route);
    const Context context(net_, choices, device_, true, cache_);
    std::vector<std::string> tactics;
    for (const Step& step : lower_units(context).steps) tactics.push_back(step.info.tactic);
    return tactics;
  }

  test::Net net_;
  Choices choices_;
  DeviceFacts device_ = facts_for("sm_90");
  BuildCache cache_;
};

TEST_F(MovesOfTwoBlocks, TheBestSplitsTheChainsOfBothAtOnce) {
  const auto family = [](const char* name) { return ::testing::StartsWith(name); };
  ASSERT_THAT(tactics_under({}), ::testing::Contains(family("chain2")).Times(2));
  const std::vector<Route> moves =
      moves_if([](const Candidate& candidate) { return candidate.name.starts_with("gemm"); });
  EXPECT_THAT(tactics_under(moves.at(0)), ::testing::Not(::testing::Contains(family("chain2"))));
}

TEST_F(MovesOfTwoBlocks, EachIsLegalAndNoneComesTwice) {
  std::set<std::string> seen;
  for (const Route& move : moves_if([](const Candidate&) { return false; })) {
    EXPECT_TRUE(seen.insert(move.text()).second) << move.text();
    EXPECT_EQ(tactics_under(move) == tactics_under({}), move.text().starts_with("-cuda:launch_trigger")) << move.text();
  }
  EXPECT_GE(seen.size(), 20);
}

TEST(ExpectedGain, IsThatOfANormalDistribution) {
  EXPECT_NEAR(expected_gain(0, 2), 0.7979, 1e-4);
  EXPECT_NEAR(expected_gain(1, 1), 0.0833, 1e-4);
  EXPECT_NEAR(expected_gain(-9, 1), 9, 1e-9);
}

}  // namespace
}  // namespace pn::cuda
