#include "engine/prefetcher.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "base/error.h"

namespace pn::engine {
namespace {

const Knob kFate({.name = "test_fate", .values = {"plain", "other", "fails", "stuck"}, .help = "For these tests."});

const Knob kEarlyFate({.name = "test_early_fate", .values = {"plain", "stuck"}, .help = "For these tests."});

Route fated(std::string_view fate) { return Route::parse(fmt::format("-test_fate={}", fate)); }

class FatedBackend final : public Backend {
 public:
  [[nodiscard]] std::string_view name() const override { return "fated"; }
  [[nodiscard]] const Target& target() const override { return target_; }
  void optimize(Graph& /*graph*/, Choices& choices) override { stick_if_fated(choices.get(kEarlyFate)); }
  std::shared_ptr<const Plan> lower(const Graph& /*graph*/, Choices& choices) override {
    const std::string& fate = choices.get(kFate);
    lowered += fate + " ";
    if (fate == "fails") fail("It cannot be built.");
    stick_if_fated(fate);
    return nullptr;
  }
  PendingPlan begin_lowering(const Graph& graph, Choices& choices) override {
    return {Backend::begin_lowering(graph, choices).wait, [this] { return has_compiled.load(); }};
  }

  std::string lowered;
  std::promise<void> is_stuck, release;
  std::atomic<bool> has_compiled = false;

 private:
  void stick_if_fated(std::string_view fate) {
    if (fate != "stuck") return;
    is_stuck.set_value();
    release.get_future().wait();
  }

  Target target_;
};

class Prefetching : public testing::Test {
 protected:
  static Graph one_layer() {
    Graph graph;
    graph.add_output("y", graph.apply(Fn::Relu, {graph.add_input("x", DType::F32, {4})}));
    return graph;
  }

  FatedBackend backend;
  Pipeline pipeline{one_layer(), backend, precision::Mode::Fp32, nullptr};
  Prefetcher prefetcher{pipeline, 1};
};

TEST_F(Prefetching, WaitsOutAPauseAndSkipsWhatWasTakenOrFails) {
  {
    const Prefetcher::Pause pause(prefetcher);
    prefetcher.add({fated("fails"), fated("other"), fated("stuck")});
    prefetcher.take(fated("other"));
  }
  backend.is_stuck.get_future().wait();
  backend.release.set_value();
  prefetcher.take(fated("stuck"));
  EXPECT_EQ(backend.lowered, "other fails stuck ");
  EXPECT_THROW(prefetcher.take(fated("fails")), Error);
}

TEST_F(Prefetching, ARouteThatWasAnnouncedTwiceIsLoweredOnce) {
  prefetcher.add({fated("other"), fated("other"), fated("stuck")});
  backend.is_stuck.get_future().wait();
  EXPECT_EQ(backend.lowered, "other stuck ");
  backend.release.set_value();
}

TEST_F(Prefetching, ASlowRouteHoldsUpNoneThatIsLowered) {
  prefetcher.add({fated("other"), fated("stuck"), fated("plain")});
  backend.is_stuck.get_future().wait();
  EXPECT_FALSE(prefetcher.is_ready(fated("other")));
  backend.has_compiled = true;
  EXPECT_TRUE(prefetcher.is_ready(fated("other")));
  EXPECT_FALSE(prefetcher.is_ready(fated("stuck")));
  EXPECT_FALSE(prefetcher.is_ready(fated("plain")));

  EXPECT_EQ(*prefetcher.take(fated("other")).stage.choices.resolved().find("-test_fate"), "other");
  EXPECT_EQ(backend.lowered, "other stuck ");
  backend.release.set_value();
}

TEST_F(Prefetching, ASecondThreadPassesARouteThatIsSlowToLowerOrToRewrite) {
  backend.has_compiled = true;
  prefetcher.take(fated("plain"));
  for (const Route& slow : {fated("stuck"), Route::parse("-test_early_fate=stuck")}) {
    backend.is_stuck = {};
    backend.release = {};
    Prefetcher pair(pipeline, 2);
    pair.add({slow});
    backend.is_stuck.get_future().wait();
    pair.add({fated("other")});
    while (!pair.is_ready(fated("other"))) std::this_thread::yield();
    EXPECT_FALSE(pair.is_ready(slow));
    EXPECT_TRUE(backend.lowered.ends_with("other "));
    backend.release.set_value();
  }
}

}  // namespace
}  // namespace pn::engine
