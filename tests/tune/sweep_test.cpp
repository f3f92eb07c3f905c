#include <thread>

#include "tune/fixture.h"
#include "tune/journal.h"

namespace pn::tune::scripted {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST_F(SweepTest, ReportsTheGainWithAnInterval) {
  script.noise = 0.01;
  const SweepResult result = run();
  const Gain gain = result.gain.value();
  EXPECT_LT(gain.low, 0.28);
  EXPECT_GT(gain.high, 0.28);
  EXPECT_LT(gain.high - gain.low, 0.02);
  EXPECT_THAT(summary(result), HasSubstr("Route:         -a=1 -b=1\nAccuracy kept: close enough"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST_F(SweepTest, TheDefaultCompetesWhenTheExpressionOmitsIt) {
  options.expression = "-b=[2]";
  options.search = SearchKind::Full;
  EXPECT_THAT(summary(run()), HasSubstr("no significant gain"));
  EXPECT_EQ(read_file(options.engine), "-b=0");
}

TEST_F(SweepTest, EqualEnginesAreMeasuredOnce) {
  script.inert_knob = "-a";
  options.search = SearchKind::Full;
  const SweepResult result = run();
  EXPECT_EQ(std::ranges::count_if(result.trials, [](const Trial& trial) { return trial.result.repeated; }), 3);
  EXPECT_EQ(script.checks["engine -b=1"], 1);
}

TEST_F(SweepTest, AFastEngineThatFailsOnlyTheFullCheckIsNeverSaved) {
  script.accurate = [](const Route& route, Check depth) { return depth == Check::Quick || !has(route, "-b=1"); };
  const SweepResult result = run();
  EXPECT_FALSE(has(Route::parse(read_file(options.engine)), "-b=1"));
  EXPECT_EQ(result.winner.value().result.check, Check::Full);
  EXPECT_THAT(read_file(options.cache), HasSubstr("y is off."));
}

TEST_F(SweepTest, OneHarmfulSiteDoesNotCostTheOtherGains) {
  const double best_ms = script_sites(script, 40, 2);
  const SweepResult free = run();
  const Setting harmful = free.changes.settings().at(3);
  // A slow check puts the next one off, until after the search has run out of moves.
  for (const auto delay : {std::chrono::milliseconds(0), std::chrono::milliseconds(100)}) {
    int full_checks = 0;
    script.accurate = [&](const Route& route, Check depth) {
      if (depth == Check::Full && ++full_checks == 1) std::this_thread::sleep_for(delay);
      return depth == Check::Quick || !has(route, harmful.option + "=" + harmful.value);
    };
    const Route saved = run().winner.value().route.expanded();
    EXPECT_LT(full_checks, 100);
    EXPECT_TRUE(script.accurate(saved, Check::Full));
    EXPECT_LT(script.time(saved), 1.01 * best_ms) << delay.count();
  }
}

TEST_F(SweepTest, AnInaccurateDefaultLosesToASlowerRoute) {
  script.accurate = [](const Route& route, Check) { return has(route, "-b=2"); };
  const SweepResult result = run();
  EXPECT_EQ(result.changes.text(), "-a=1 -b=2");
  EXPECT_THAT(summary(result), HasSubstr("Default route: failed: y is off."));
}

TEST_F(SweepTest, ShowsTheClosestMissAndKeepsTheOldFileIfNothingPasses) {
  write_file(options.engine, "precious");
  script.accurate = [](const Route&, Check) { return false; };
  EXPECT_THAT(summary(run()), HasSubstr("'-a=1 -b=1'\n  y is off."));
  EXPECT_EQ(read_file(options.engine), "precious");
}

TEST_F(SweepTest, EachObjectiveHasItsOwnWinner) {
  script.spike = [](const Route& route) { return has(route, "-b=1") ? 3 : 1; };
  script.queued = [](const Route& route) { return has(route, "-b=2") ? 0.5 : 1; };
  EXPECT_EQ(run().changes.text(), "-a=1 -b=1");
  options.objective = Objective::P99;
  EXPECT_EQ(run().changes.text(), "-a=1");
  options.objective = Objective::Throughput;
  EXPECT_EQ(run().changes.text(), "-a=1 -b=2");
}

TEST_F(SweepTest, TheMemoryCapRejectsLargeEngines) {
  script.bytes = [](const Route& route) { return has(route, "-b=1") ? 3 << 20 : 1 << 20; };
  options.max_device_bytes = 2 << 20;
  EXPECT_EQ(run().changes.text(), "-a=1");
  EXPECT_THAT(read_file(options.cache), HasSubstr("3 MiB of device memory, over the cap of 2 MiB"));
}

TEST_F(SweepTest, ResumesFromEveryPrefixOfItsCache) {
  for (const SearchKind search : {SearchKind::Mixed, SearchKind::Auto}) {
    options.search = search;
    options.resume = false;
    const size_t trials = run().trials.size();
    const std::string whole = read_file(options.cache);
    options.resume = true;
    for (size_t length = whole.find('\n'); length <= whole.size(); length += 97) {
      write_file(options.cache, whole.substr(0, length), Durability::Cached);
      EXPECT_EQ(run().changes.text(), "-a=1 -b=1") << length;
      EXPECT_EQ(read_journal(options.cache).trials.size(), trials) << length;
    }
  }
}

TEST_F(SweepTest, AResumedDescentKeepsItsGains) {
  const double best_ms = script_sites(script, 12, 3);
  options.max_trials = 20;
  const double halfway_ms = script.time(run().winner.value().route.expanded());
  options.resume = true;
  options.max_trials = 21;
  EXPECT_LE(script.time(run().winner.value().route.expanded()), halfway_ms);
  options.max_trials = 0;
  EXPECT_NEAR(script.time(run().winner.value().route.expanded()), best_ms, 1e-9);
}

TEST_F(SweepTest, ResumingAFinishedSweepMeasuresNothingAndRestoresALostEngine) {
  run();
  fs::remove(options.engine);
  options.resume = true;
  const int64_t runs = script.runs;
  EXPECT_TRUE(run().gain.value().significant);
  EXPECT_EQ(script.runs, runs);
  EXPECT_EQ(read_file(options.engine), "-a=1 -b=1");
}

TEST_F(SweepTest, ResumingNamesWhatChanged) {
  run();
  const std::string before = read_file(options.cache);
  options.resume = true;
  for (const char* key : {"model", "data", "shapes", "hardware"}) {
    const std::string old = std::exchange(script.identity[key], "other");
    EXPECT_THAT(refusal(), HasSubstr(fmt::format("continue: the {} changed", key)));
    script.identity[key] = old;
  }
  script.knobs.version = "newer";
  EXPECT_THAT(refusal(), HasSubstr("the tuner version changed from 'scripted' to 'newer'"));
  EXPECT_EQ(read_file(options.cache), before);
}

TEST_F(SweepTest, DamageInsideTheCacheIsNotSkipped) {
  run();
  std::string text = read_file(options.cache);
  write_file(options.cache, text.insert(text.find('\n') + 1, "oops"));
  options.resume = true;
  EXPECT_THAT(refusal(), HasSubstr("Line 2 of the tuning cache"));
}

TEST_F(SweepTest, AFreshSweepKeepsEveryEarlierCache) {
  write_file(options.cache, "first");
  run();
  const std::string second = read_file(options.cache);
  run();
  EXPECT_EQ(read_file(folder / "cache.jsonl.1"), "first");
  EXPECT_EQ(read_file(folder / "cache.jsonl.2"), second);
}

TEST_F(SweepTest, BadOutputsFailBeforeAnyBuild) {
  for (fs::path* output : {&options.engine, &options.cache, &options.report}) {
    const fs::path old = std::exchange(*output, folder / "missing" / "file");
    EXPECT_THAT(refusal(), HasSubstr("Cannot write"));
    *output = old;
  }
  options.report = options.engine;
  EXPECT_THAT(refusal(), HasSubstr("--saveEngine and --report both name"));
  EXPECT_TRUE(script.checks.empty());
}

TEST_F(SweepTest, ACancelledSweepKeepsItsBestSoFar) {
  options.search = SearchKind::Fast;
  options.cancelled = [&] { return script.checks.size() == 3; };
  EXPECT_TRUE(run().cancelled);
  EXPECT_EQ(read_file(options.engine), "-a=0 -b=1");
}

TEST_F(SweepTest, TheReportKeepsNamesAsText) {
  options.report = folder / "report.html";
  options.provenance.model = "<b>.onnx";
  script.time = [time = script.time](const Route& route) {
    return has(route, "-b=2") ? throw Error("<img src=x>") : time(route);
  };
  run();
  const std::string page = read_file(options.report);
  for (const char* markup : {"<script", "<img", "<b>.onnx", "http://", "https://"})
    EXPECT_THAT(page, Not(HasSubstr(markup)));
  EXPECT_THAT(page, HasSubstr("&#60;script&#62;alert(1)"));
  EXPECT_THAT(page, HasSubstr("Crashed: &#60;img src=x&#62;"));
  EXPECT_THAT(page, HasSubstr("<code>-b=1</code></td><td class=\"number\">-20.0%"));
}

TEST_F(SweepTest, EachFaultInAWorkerProcessCostsOnlyItsTrial) {
  options.search = SearchKind::Fast;
  options.trial_seconds = 2;
  std::vector<std::string> messages;
  for (const Trial& trial : sweep(*process_pool({{FAULTY_WORKER}}), options).trials)
    messages.push_back(trial.result.message);
  EXPECT_THAT(messages, testing::ElementsAre("", HasSubstr("signal 6"), HasSubstr("timed out"), "Out of host memory.",
                                             "The context is poisoned.", "This route cannot be built.", ""));
  EXPECT_EQ(read_file(options.engine), "-a=1 -fault=none");
}

TEST_F(SweepTest, ContinuesACacheOfFormatOne) {
  write_file(options.cache, read_file("tests/tune/cache_v1.jsonl"));
  options.resume = true;
  const SweepResult result = run();
  EXPECT_EQ(result.trials.at(1).result.message, "This route cannot be built.");
  EXPECT_EQ(result.changes.text(), "-b=1");
  EXPECT_EQ(result.winner_ms, 0.8);
  EXPECT_TRUE(result.gain.value().significant);
  EXPECT_EQ(script.runs, 0);
  EXPECT_EQ(read_file(options.engine), "-a=0 -b=1");
}

class ManyWorkers : public SweepTest {
 protected:
  void hire(double slowness, const char* hardware = "scripted") {
    pool.workers.push_back(std::make_unique<OutsideWorker>(landscape, 0, builds, slowness, hardware));
  }
  SweepResult run_full() { return sweep(pool, {.search = SearchKind::Full}); }

  const Landscape landscape{{.knobs = 4, .that_matter = 4, .pairs = 1, .crashing_values = 0, .noise = 0}, 5};
  std::vector<std::string> builds;
  SimulatedPool pool;
};

TEST_F(ManyWorkers, SlowNodesAreScaledAndOtherHardwareIsLeftOut) {
  hire(0.001, "other");
  for (const double slowness : {1.0, 2.0, 3.0}) hire(slowness);
  const SweepResult result = run_full();
  for (const Trial& trial : result.trials) EXPECT_NEAR(trial.result.ms, landscape.true_ms(trial.route.text()), 1e-9);
  EXPECT_DOUBLE_EQ(landscape.true_ms(result.winner.value().route.text()), landscape.best_ms());
  EXPECT_EQ(pool.comparers.size(), 1);
}

TEST_F(ManyWorkers, ALostTrialRunsAgainAndAKillerRouteIsACrash) {
  for (int worker = 0; worker < 3; ++worker) hire(1);
  const std::string killer = "-k0=1 -k1=1 -k2=1 -k3=1";
  pool.loses = [&, jobs = 0](int, const Job& job) mutable {
    const auto* trial = std::get_if<TrialJob>(&job);
    return trial && (trial->route.text() == killer || ++jobs % 7 == 0);
  };
  const SweepResult result = run_full();
  EXPECT_EQ(std::to_string(result.trials.size()), Expression::everything(landscape.knobs(), {}).combination_count());
  for (const Trial& trial : result.trials)
    EXPECT_EQ(trial.result.passed(), trial.route.text() != killer) << trial.route.text();
}

}  // namespace
}  // namespace pn::tune::scripted
