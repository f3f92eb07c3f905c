#include "engine/pipeline.h"

#include <gtest/gtest.h>

#include "runtime/timing.h"

namespace pn::engine {
namespace {

const Knob kEarlyKnob({.name = "test_early", .help = "Read by the passes."});
const Knob kLateKnob({.name = "test_late", .per_site = true, .help = "Read by the lowering."});

class CountingBackend final : public Backend {
 public:
  [[nodiscard]] std::string_view name() const override { return "counting"; }
  [[nodiscard]] const Target& target() const override { return target_; }
  void optimize(Graph& /*graph*/, Choices& choices) override {
    optimized.push_back(choices.get(kEarlyKnob) + (choices.overrides(kLateKnob, "merged") ? ", apart" : ""));
  }
  std::shared_ptr<const Plan> lower(const Graph& /*graph*/, Choices& choices) override {
    lowered.push_back(choices.get(kLateKnob, "layer"));
    return nullptr;
  }

  std::vector<std::string> optimized, lowered;

 private:
  Target target_;
};

TEST(Pipeline, ALateChangeRepeatsOnlyTheLowering) {
  Graph graph;
  graph.add_output("y", graph.apply(Fn::Relu, {graph.add_input("x", DType::F32, {4})}));
  CountingBackend backend;
  Pipeline pipeline(graph, backend, precision::Mode::Fp32, nullptr);

  pipeline.compile({});
  const Route resolved = pipeline.compile(Route::parse("-test_late@layer=off")).stage.choices.resolved();
  pipeline.compile(Route::parse("-test_early=off"));
  pipeline.compile({});

  EXPECT_EQ(backend.optimized, (std::vector<std::string>{"on", "off"}));
  EXPECT_EQ(backend.lowered, (std::vector<std::string>{"on", "off", "on", "on"}));
  EXPECT_NE(resolved.find("-test_early"), nullptr) << "a cached stage's decisions belong to the route";
  EXPECT_NE(resolved.find("-test_late@layer"), nullptr);
}

TEST(Pipeline, APassThatLookedForAnOverrideRunsAgainOnceThereIsOne) {
  Graph graph;
  graph.add_output("y", graph.apply(Fn::Relu, {graph.add_input("x", DType::F32, {4})}));
  CountingBackend backend;
  Pipeline pipeline(graph, backend, precision::Mode::Fp32, nullptr);
  for (const char* route : {"", "-test_late@merged=on", "-test_late@merged=off", ""})
    pipeline.compile(Route::parse(route));
  EXPECT_EQ(backend.optimized, (std::vector<std::string>{"on", "on, apart"}));
}

TEST(ShapeIndependentRoute, KeepsEveryDecisionButABackEndsSites) {
  EXPECT_EQ(shape_independent(Route::parse("-cuda:pdl=off -cuda:tile@a=8 -precision@b:0=fp32 -fuse=off")).text(),
            "-cuda:pdl=off -precision@b:0=fp32 -fuse=off");
}

TEST(Distribution, PercentilesFollowTrtexec) {
  const Distribution times({10, 9, 8, 7, 6, 5, 4, 3, 2, 1});
  EXPECT_EQ(times.median(), 5.5);
  EXPECT_EQ(times.percentile(0), 1);
  EXPECT_EQ(times.percentile(50), 5);
  EXPECT_EQ(times.percentile(90), 9);
  EXPECT_EQ(times.percentile(99), 10);
  EXPECT_EQ(times.percentile(100), 10);
}

}  // namespace
}  // namespace pn::engine
