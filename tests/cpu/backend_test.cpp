// Plans, sessions, routes and threads.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/team.h"
#include "cpu/harness.h"

namespace pn::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// split -> (conv, SiLU, add the split's half) -> concat, between two convolutions.
Net split_block(int64_t batch = 2) {
  Net net;
  const ValueId both = net.relu(net.conv(net.input({batch, 3, 20, 18}), {.channels = 32, .kernel = 3}));
  const ValueId first = net.slice(both, 1, 0, 16);
  const ValueId second = net.slice(both, 1, 16, 16);
  Expr expr;
  const int32_t activated = expr.apply(Fn::Silu, expr.input(0, DType::F32));
  expr.apply(Fn::Add, activated, expr.input(1, DType::F32));
  const ValueId branch = net.add(op::Map{expr}, {net.conv(second, {.channels = 16, .kernel = 3}), second});
  const ValueId mixed = net.conv(net.concat({first, second, branch}), {.channels = 24});
  net.output(net.transpose(net.reshape(mixed, {batch, 24, 360}), {0, 2, 1}));
  return net;
}

std::string bytes_of(const Plan& plan) {
  Writer writer;
  plan.write(writer);
  return writer.take();
}

std::shared_ptr<const Plan> plan_from(const std::string& bytes) {
  Reader reader(bytes);
  return find_backend("cpu").read_plan(reader);
}

TEST(CpuPlan, SplitsConcatsAndEpiloguesCostNoSteps) {
  const Net net = split_block();
  expect_like_reference(net);
  EXPECT_EQ(cpu_plan(net)->steps().size(), 3);
  EXPECT_THAT(tactics_of(*cpu_plan(net, "-cpu:concat_in_place=off")), Contains("copy").Times(3));
  EXPECT_THAT(tactics_of(*cpu_plan(net, "-cpu:fuse_epilogue=off")), Contains("map").Times(2));
}

TEST(CpuPlan, ReusesTheMemoryOfDeadValues) {
  Net net;
  ValueId x = net.input({1, 16, 32, 32});
  for (int layer = 0; layer < 12; ++layer) x = net.conv(x, {.channels = 16});
  net.output(x);
  const int64_t image = net[x].count().number() * 4;
  EXPECT_LT(cpu_plan(net)->activation_bytes(), 5 * image);
  EXPECT_GT(cpu_plan(net, "-cpu:reuse_memory=off")->activation_bytes(), 13 * image);
}

TEST(CpuPlan, EveryKnobSurvivesSavingAndKeepsTheResults) {
  const Net net = split_block();
  const std::vector<Tensor> inputs = random_inputs(net);
  const std::vector<Tensor> expected = reference::evaluate(net, inputs);
  for (const Knob* knob : declared_knobs("cpu")) {
    for (const std::string& value : (*knob)->name.starts_with("cpu:") ? (*knob)->values : std::vector<std::string>{}) {
      const std::string route = "-" + (*knob)->name + "=" + value;
      Choices choices(Route::parse(route));
      const auto plan = cpu_plan(net, choices);
      const auto restored = plan_from(bytes_of(*plan));
      EXPECT_EQ(tactics_of(*restored), tactics_of(*plan)) << route;
      EXPECT_EQ(restored->fingerprint(), plan->fingerprint()) << route;
      EXPECT_EQ(bytes_of(*cpu_plan(net, choices.resolved().text())), bytes_of(*plan)) << route;
      EXPECT_TRUE(close(run_plan(*restored, net, inputs), expected, 2e-5)) << route;
    }
  }
}

TEST(CpuPlan, TheFingerprintSeesWeightsAndDecisions) {
  Net net = split_block();
  const std::string before = cpu_plan(net)->fingerprint();
  EXPECT_NE(cpu_plan(net, "-cpu:fuse_epilogue=off")->fingerprint(), before);
  Value& weights = net[net.nodes[0].inputs[1]];
  weights.constant = random_tensor(weights.shape.numbers(), 99);
  EXPECT_NE(cpu_plan(net)->fingerprint(), before);
}

TEST(CpuPlan, RefusesANewerFormatAndAnUnknownInstructionSet) {
  std::string bytes = bytes_of(*cpu_plan(split_block()));
  bytes[0] = 99;
  EXPECT_THAT([&] { plan_from(bytes); }, ThrowsMessage<Error>(HasSubstr("format 99")));
  EXPECT_THAT([] { find_backend("cpu").create({.architecture = "avx3"}); },
              ThrowsMessage<Error>(HasSubstr("portable")));
}

#if defined(__x86_64__)
TEST(CpuPlan, RunsWithOneWarningOnAProcessorThatLacksItsInstructionSet) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which reads the limit afresh.
  const auto run = [] {
    setenv("PACENOTE_MAX_ISA", "portable", 1);
    const Net net = split_block();
    Choices choices(Route::parse("-cpu:tactic=direct"));
    const auto plan = plan_from(bytes_of(*cpu_plan(net, choices, "avx512_bf16")));
    bool good = close(run_plan(*plan, net, random_inputs(net)), reference::evaluate(net, random_inputs(net)), 2e-5);
    for (const StepInfo& step : plan->load(0)->create_session({})->steps())
      good = good && step.tactic.starts_with("direct");
    _exit(good ? 0 : 1);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0),
              "^[^\n]*built for the instruction set avx512_bf16, and runs on this processor's portable[^\n]*\n$");
}
#endif

TEST(CpuPlan, OneDnnComputesWhatItIsGiven) {
  const Net net = split_block();
  const auto plan = cpu_plan(net, "-cpu:tactic=onednn");
  if (plan->steps()[0].tactic != "onednn") GTEST_SKIP() << "This build has no oneDNN: see scripts/install-onednn.";
  EXPECT_THAT(tactics_of(*plan), Contains("onednn").Times(3));
  EXPECT_TRUE(close(run_plan(*plan, net, random_inputs(net)), reference::evaluate(net, random_inputs(net)), 2e-5));
}

TEST(CpuPlan, AdviceOffersRoutesThatBuildAndKeepsEverySite) {
  const Net net = split_block(1);
  Choices choices;
  cpu_plan(net, choices);
  const Advice advice = find_backend("cpu").create({})->advise(net, Choices(), 0.3);
  ASSERT_EQ(advice.sites.size(), choices.sites().size());
  for (const Site& site : choices.sites()) {
    const auto advised = std::ranges::find(advice.sites, site.option, &Site::option);
    ASSERT_NE(advised, advice.sites.end());
    EXPECT_THAT(advised->values, ::testing::UnorderedElementsAreArray(site.values));
  }
  for (const Route& route : advice.routes)
    EXPECT_NE(cpu_plan(net, route.text())->fingerprint(), cpu_plan(net)->fingerprint());
}

TEST(CpuSession, ReportsABadIndexAndCarriesOn) {
  Net net;
  net.output(net.add(op::Gather{0}, {net.weights({4, 3}), net.input({2}, DType::I64)}));
  const auto session = cpu_plan(net)->load(0)->create_session({});
  EXPECT_THAT(
      [&] {
        run_session(*session, net, {Tensor::from_integers({2}, {1, 4})});
      },
      ThrowsMessage<Error>(HasSubstr("index 4 is out of range")));
  const std::vector<Tensor> inputs{Tensor::from_integers({2}, {-4, 3})};
  EXPECT_TRUE(close(run_session(*session, net, inputs), reference::evaluate(net, inputs)));
}

TEST(CpuSession, WorksInTheCallersMemoryUnlessThatOverlaps) {
  Net net;
  const ValueId x = net.input({40, 40});
  net.output(net.matmul(x, x));
  const auto session = cpu_plan(net)->load(0)->create_session({});
  Tensor input = random_inputs(net)[0];
  const Tensor expected = reference::evaluate(net, {input})[0];
  const auto run = [&](void* from, void* to) {
    session->enqueue_bound(std::vector<Binding>{{from, 6400}}, std::vector<Binding>{{to, 6400}}, nullptr);
    session->synchronize(nullptr);
  };
  const auto own_output = [&] {
    return Tensor::from_bytes(DType::F32, {40, 40}, {static_cast<char*>(session->output_buffer(0)), 6400});
  };
  Tensor output(DType::F32, {40, 40});
  run(input.data(), output.data());
  EXPECT_TRUE(close(output, expected));
  EXPECT_TRUE(close(own_output(), Tensor(DType::F32, {40, 40})));
  run(input.data(), input.data());
  EXPECT_TRUE(close(input, expected));
  run(session->output_buffer(0), nullptr);
  EXPECT_TRUE(close(own_output(), reference::evaluate(net, {expected})[0], 1e-4));
}

TEST(CpuSession, ManyRunAtOnceOnOneExecutable) {
  const Net net = split_block();
  const auto executable = cpu_plan(net)->load(0);
  std::vector<std::jthread> threads(4);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      const auto session = executable->create_session({.spin_wait = false});
      const std::vector<Tensor> inputs = random_inputs(net, i);
      const std::vector<Tensor> expected = reference::evaluate(net, inputs);
      for (int run = 0; run < 10; ++run) EXPECT_TRUE(close(run_session(*session, net, inputs), expected, 2e-5));
    });
  }
}

TEST(CpuSession, RunsInAForkedChild) {
  const Net net = split_block();
  const auto session = cpu_plan(net)->load(0)->create_session({});
  const std::vector<Tensor> before = run_session(*session, net, random_inputs(net));
  const pid_t child = fork();
  if (child == 0) _exit(close(run_session(*session, net, random_inputs(net)), before, 0) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(CpuTeam, RunsEachTaskOnceWithMoreThreadsThanCores) {
  Team team(7);
  for (int tasks = 0; tasks < 300; ++tasks) {
    team.set_patience(tasks % 2 == 0 ? 0 : 20);
    std::vector<std::atomic<int>> counts(tasks);
    std::atomic<int>* const first = counts.data();
    team.run(
        tasks,
        [](const void* context, int64_t task, int, bool) noexcept {
          ++(*static_cast<std::atomic<int>* const*>(context))[task];
        },
        &first);
    ASSERT_EQ(std::count(counts.begin(), counts.end(), 1), tasks);
  }
}

}  // namespace
}  // namespace pn::test
