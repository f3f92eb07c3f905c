#include "passes/optimized.h"
#include "support/random_graph.h"

namespace pn::test {
namespace {

std::string random_route(uint64_t seed) {
  Random random(seed);
  Route route;
  for (const Knob* knob : declared_knobs()) {
    if (random.chance(0.2)) route.set("-" + (*knob)->name, (*knob)->values.back());
  }
  return route.text();
}

TEST(RandomGraphs, KeepTheirResultsUnderAnyRoute) {
  for (uint64_t seed = 1; seed <= 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Net net(seed);
    RandomGraph::fill(net, seed);
    const Graph once = optimized(net, seed % 2 == 0 ? "" : random_route(seed), 1e-4);
    if (seed % 10 == 0) optimized(once, "", 1e-4);
  }
}

TEST(RandomGraphs, KeepTheirResultsAtEverySize) {
  for (uint64_t seed = 1; seed <= 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Net net(seed);
    RandomGraph::fill_open(net, seed);
    optimized(net, seed % 2 == 0 ? "" : random_route(seed), 1e-4);
  }
}

// Calibration relies on this.
TEST(RandomGraphs, ANameMeansTheSameContentsUnderEveryRoute) {
  for (uint64_t seed = 1; seed <= 60 && !HasFailure(); ++seed) {
    Net net(seed);
    RandomGraph::fill(net, seed);
    std::map<std::string, Tensor> contents;
    for (const std::string& route : {std::string(), random_route(seed), random_route(seed + 1000)}) {
      Graph graph = net;
      Choices choices(Route::parse(route));
      passes::optimize(graph, choices);
      reference::evaluate(graph, random_inputs(net), [&](ValueId id, const Tensor& tensor) {
        const Tensor& first = contents.emplace(graph[id].name, tensor).first->second;
        EXPECT_TRUE(close(tensor, first, 1e-3)) << "seed " << seed << ": " << graph[id].name << " under " << route;
      });
    }
  }
}

}  // namespace
}  // namespace pn::test
