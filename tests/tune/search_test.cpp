#include "route/knob.h"
#include "tune/fixture.h"
#include "tune/statistics.h"
#include "tune/workers/verdicts.h"

namespace pn::tune::scripted {
namespace {

using Searches = SweepTest;
using testing::HasSubstr;

size_t distinct_routes(const SweepResult& result) {
  std::set<std::string> routes;
  for (const Trial& trial : result.trials) routes.insert(trial.route.text());
  return routes.size();
}

TEST(Statistics, MatchPublishedTables) {
  EXPECT_NEAR(student_limit(0.025, 1), 12.706, 1e-3);
  EXPECT_NEAR(student_limit(0.025, 10), 2.228, 1e-3);
  EXPECT_NEAR(student_limit(0.005, 7), 3.499, 1e-3);
  EXPECT_DOUBLE_EQ(trimmed_mean({1, 2, 3, 4, 500}).value, 3);
}

TEST_F(Searches, EachFindsWhatItCanReach) {
  for (const auto& [search, winner, trials] : {std::tuple(SearchKind::Fast, "-a=0 -b=1", 4),
                                               {SearchKind::Full, "-a=1 -b=1", 6},
                                               {SearchKind::Mixed, "-a=1 -b=1", 6},
                                               {SearchKind::MixedFast, "-a=1 -b=1", 5}}) {
    options.search = search;
    EXPECT_EQ(run().trials.size(), trials) << name_of(search);
    EXPECT_EQ(read_file(options.engine), winner) << name_of(search);
  }
}

TEST_F(Searches, SecondPhasesTakeOnlyTheStrongestKnobs) {
  script.knobs.knobs.clear();
  for (int knob = 0; knob < 12; ++knob) script.knobs.knobs.push_back({fmt::format("-k{}", knob), {"0", "1"}, "0"});
  script.time = [](const Route& route) {
    double ms = 500;
    for (const auto& [option, value] : route.settings()) ms -= value == "1" ? 1 + std::stoi(option.substr(2)) : 0;
    return ms;
  };
  options = {.search = SearchKind::Mixed, .timing = Timing{0, 0, 1}};
  const SweepResult mixed = run();
  EXPECT_EQ(mixed.trials.size(), 1024 + 2);
  EXPECT_EQ(distinct_routes(mixed), mixed.trials.size());
  EXPECT_THAT(mixed.changes.text(), testing::StartsWith("-k2=1 "));

  options.search = SearchKind::MixedFast;
  const SweepResult fast = run();
  ASSERT_EQ(fast.trials.size(), 13 + 128 - 1 - 7);
  EXPECT_THAT(fast.trials[13].route.text(), HasSubstr("-k4=0 -k5=1 -k6=1"));
  EXPECT_THAT(fast.trials[14].route.text(), HasSubstr("-k4=0 -k5=0 -k6=1"));
}

TEST_F(Searches, AutoNearsTheOptimumOf200KnobsInFewerBuildsThanOneScan) {
  for (uint64_t seed = 100; seed < 103; ++seed) {
    const Landscape landscape({}, seed);
    const auto [result, builds] = sweep_landscape(landscape, {.seed = seed});
    EXPECT_LT(landscape.true_ms(result.winner.value().route.text()), 1.02 * landscape.best_ms()) << seed;
    EXPECT_LT(builds.size(), Expression::everything(landscape.knobs(), {}).single_changes().size()) << seed;
  }
}

TEST_F(Searches, NoiseRarelyPassesForAGain) {
  int claims = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Landscape flat({.knobs = 20, .that_matter = 0, .pairs = 0, .crashing_values = 0}, seed);
    const SweepResult result = sweep_landscape(flat, {.search = SearchKind::Fast, .seed = seed}).result;
    claims += !result.changes.text().empty();
    EXPECT_EQ(result.changes.text().empty(), summary(result).find("no significant gain") != std::string::npos);
  }
  EXPECT_LE(claims, 5);
}

TEST_F(Searches, AutoFindsAGainThatNeedsTwoKnobs) {
  script.time = [](const Route& route) { return has(route, "-a=1 -b=2") ? 0.7 : has(route, "-a=0 -b=0") ? 1 : 1.02; };
  EXPECT_EQ(run().changes.text(), "-a=1 -b=2");
}

TEST_F(Searches, AutoDescendsOverSitesWithGainsBelowTheNoise) {
  script.noise = 0.005;
  const double best_ms = script_sites(script, 30, 1);
  ASSERT_GT(script.time({}), 1.04 * best_ms);
  EXPECT_LT(script.time(run().winner.value().route.expanded()), 1.005 * best_ms);
  EXPECT_GE(std::ranges::max(script.prefetches), 30);
}

TEST_F(Searches, LikeSitesChangeTogether) {
  script_sites(script, 12, 1);
  // No layer gains unless they all change.
  script.time = [](const Route& route) {
    return std::ranges::count(route.settings(), "2", &Setting::value) == 12 ? 0.9 : 1.0;
  };
  EXPECT_EQ(script.time(run().winner.value().route.expanded()), 0.9);
}

TEST_F(Searches, AdviceComesFirstHoweverManyKnobsThereAre) {
  script_sites(script, 1, 1);
  for (int knob = 0; knob < 200; ++knob) script.knobs.knobs.push_back({fmt::format("-k{}", knob), {"0", "1"}, "0"});
  script.time = [](const Route&) { return 1.0; };
  script.advice.routes = {Route::parse("-tile@conv0=2")};
  options.max_trials = 2;
  EXPECT_THAT(run().trials.at(1).route.text(), HasSubstr("conv0=2"));
}

TEST_F(Searches, MovesComeInTheirOrderAndStandInForTheirSites) {
  script_sites(script, 3, 1);
  // The gain needs two sites at once.
  script.time = [](const Route& route) {
    return route.text().find("conv0=2 -tile@conv1=3") != std::string::npos ? 0.9 : 1.0;
  };
  script.advice.moves = {Route::parse("-tile@conv2=1"), Route::parse("-tile@conv0=2 -tile@conv1=3")};
  const SweepResult result = run();
  EXPECT_THAT(result.trials.at(1).route.text(), testing::EndsWith("conv2=1"));
  EXPECT_EQ(result.changes.text(), "-tile@conv0=2 -tile@conv1=3");
  for (const Trial& trial : result.trials) EXPECT_THAT(trial.route.text(), testing::Not(HasSubstr("conv2=3")));
}

TEST_F(Searches, AMoveThatStillCompilesIsOvertakenAndNotLost) {
  script_sites(script, 4, 1);
  const auto is_slow_to_build = [](const Route& route) { return route.find("-tile@conv1") != nullptr; };
  script.is_ready = std::not_fn(is_slow_to_build);
  script.time = [&](const Route& route) { return is_slow_to_build(route) ? 0.9 : 1.0; };
  for (int site = 0; site < 4; ++site) script.advice.moves.push_back(Route::parse(fmt::format("-tile@conv{}=1", site)));
  const SweepResult result = run();
  for (int trial = 1; const char* move : {"conv0=1", "conv2=1", "conv3=1", "conv1=1"})
    EXPECT_THAT(result.trials.at(trial++).route.text(), testing::EndsWith(move));
  EXPECT_EQ(result.changes.text(), "-tile@conv1=1");
}

TEST_F(Searches, GainsOfMovesThatWerePrefetchedTogetherAddUp) {
  const double best_ms = script_sites(script, 40, 2);
  for (const Site& site : script.advice.sites) {
    for (const std::string& value : site.values) script.advice.moves.push_back(Route::parse(site.option + "=" + value));
  }
  EXPECT_NEAR(script.time(run().winner.value().route.expanded()), best_ms, 1e-3 * best_ms);
}

TEST_F(Searches, AKnobThatNeverGainsIsPassedOver) {
  static const Knob hopeless({.name = "scripted_hopeless", .may_gain = false, .help = "For this test."});
  script.knobs.knobs.push_back({"-scripted_hopeless", hopeless->values, "on"});
  const SweepResult result = run();
  EXPECT_GT(result.trials.size(), 1);
  for (const Trial& trial : result.trials) EXPECT_THAT(trial.route.text(), HasSubstr("hopeless=on"));
}

TEST_F(Searches, StructureIsSettledBeforeAdvice) {
  static const Knob structure({.name = "scripted_structure", .is_structural = true, .help = "For this test."});
  script_sites(script, 1, 1);
  script.knobs.knobs.push_back({"-scripted_structure", structure->values, "on"});
  script.time = [](const Route& route) { return route.text().find("structure=off") != std::string::npos ? 0.9 : 1.0; };
  script.advice.routes = {Route::parse("-tile@conv0=2")};
  EXPECT_THAT(run().trials.at(2).route.text(),
              testing::AllOf(testing::HasSubstr("structure=off"), testing::HasSubstr("conv0=2")));
}

TEST_F(Searches, AdviceComesFirstAndRespectsPins) {
  script_sites(script, 3, 1);
  script.advice.routes = {Route::parse("-fuse=on -tile@conv1=2")};
  options.pinned = Route::parse("-fuse=off -tile@conv0=3");
  const SweepResult result = run();
  EXPECT_EQ(result.trials.at(1).route.text(), "-fuse=off -tile@conv0=3 -tile@conv1=2");
  for (const Trial& trial : result.trials)
    EXPECT_THAT(trial.route.text(), testing::StartsWith("-fuse=off -tile@conv0=3"));
}

TEST_F(Searches, AdviceBuildsOnTheBestOpening) {
  script.openings = {Route::parse("-b=1"), Route::parse("-b=2")};
  script.advice.routes = {Route::parse("-a=1")};
  EXPECT_EQ(run().trials.at(3).route.text(), "-a=1 -b=1");
}

TEST_F(Searches, ANarrowMissOnAFewSamplesDoesNotCostAnAccurateOpening) {
  script.openings = {Route::parse("-b=1")};
  script.accurate = [](const Route& route, Check depth) { return depth == Check::Full || !has(route, "-b=1"); };
  script.miss = [](const Route& route) { return has(route, "-a=1") ? 1.02 : 1.01; };
  EXPECT_EQ(run().changes.text(), "-a=1 -b=1");
}

TEST_F(Searches, AnExcusedMissIsNotSavedIfTheFullCheckFailsIt) {
  script.openings = {Route::parse("-b=1")};
  script.accurate = [](const Route& route, Check depth) {
    return !has(route, "-b=1") || (depth == Check::Full && !has(route, "-a=1"));
  };
  script.miss = [](const Route&) { return 1.01; };
  run();
  EXPECT_EQ(read_file(options.engine), "-a=0 -b=1");
}

TEST_F(Searches, MissesThatAreAlikeShareOneFullCheck) {
  for (const bool truly_accurate : {true, false}) {
    script.accurate = [=](const Route&, Check depth) { return truly_accurate && depth == Check::Full; };
    script.miss = [](const Route&) { return 1.2; };
    script.checks.clear();
    Verdicts verdicts;
    for (const char* route : {"-b=0", "-b=1", "-b=2"}) {
      ScriptedEngine engine(script, Route::parse(route));
      EXPECT_EQ(verdicts.of(engine, Check::Quick).verdict.passed, truly_accurate) << route;
    }
    EXPECT_EQ(script.checks, (std::map<std::string, int>{{"engine -b=0", 2}, {"engine -b=1", 1}, {"engine -b=2", 1}}));
  }
}

TEST_F(Searches, AnInaccurateDefaultGetsTheBuildersRemedyFirst) {
  script.openings = {Route::parse("-b=1")};
  script.remedies = {Route::parse("-a=1 -b=2")};
  for (const Check failing_from : {Check::Quick, Check::Full}) {
    script.accurate = [=](const Route& route, Check depth) { return depth < failing_from || has(route, "-a=1 -b=2"); };
    const SweepResult result = run();
    EXPECT_EQ(result.trials.at(1).route.text(), "-a=1 -b=2");
    EXPECT_EQ(result.changes.text(), "-a=1 -b=2");
  }
}

TEST_F(Searches, AKnobThatOutlawsAnOverrideIsTriedWithoutIt) {
  script.knobs.knobs.push_back({"-tile", {"auto"}, "auto", "", "", true});
  script.advice.routes = {Route::parse("-tile@stem=wide")};
  script.time = [](const Route& route) {
    if (has(route, "-a=1 -tile@stem=wide")) fail("The route gives -tile@stem the value 'wide'.");
    return has(route, "-a=1") ? 0.5 : has(route, "-tile@stem=wide") ? 0.9 : 1;
  };
  EXPECT_EQ(run().changes.text(), "-a=1");
}

TEST_F(Searches, ARepairKeepsTheOverridesThatStayLegal) {
  script.knobs.knobs.push_back({"-tile", {"auto"}, "auto", "", "", true});
  script.advice.routes = {Route::parse("-tile@stem=wide -tile@neck=wide -tile@head=wide")};
  script.time = [](const Route& route) {
    for (const std::string site : {"-tile@stem", "-tile@neck"}) {
      if (has(route, "-a=1") && route.find(site)) fail("The route gives {} the value 'wide'.", site);
    }
    return (has(route, "-a=1") ? 0.9 : 1) * (route.find("-tile@head") ? 0.5 : 1);
  };
  EXPECT_EQ(run().changes.text(), "-a=1 -tile@head=wide");
}

TEST_F(Searches, AWarmStartIsAHintAndNotAResult) {
  run();
  options.warm_start = options.cache;
  script.identity["model"] = "retrained";
  options.max_trials = 2;
  EXPECT_EQ(run().changes.text(), "-a=1 -b=1");

  script.time = [](const Route& route) { return has(route, "-b=1") ? 2 : 1; };
  const SweepResult slower = run();
  EXPECT_EQ(slower.trials.at(1).result.ms, 2);
  EXPECT_EQ(slower.changes.text(), "");
}

TEST_F(Searches, AutoEndsInsideItsTimeBudget) {
  const SweepResult result = sweep_landscape(Landscape({}, 1), {.seconds = 80}).result;
  EXPECT_LE(result.seconds, 84);
  EXPECT_TRUE(result.gain.value().significant);
}

}  // namespace
}  // namespace pn::tune::scripted
