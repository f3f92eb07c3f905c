#include "engine/pipeline.h"

#include <algorithm>
#include "base/progress.h"

namespace pn::engine {
namespace {

/// Each stage may hold its own copy of rewritten weights, so few are kept.
constexpr size_t kRememberedStages = 4;

template <class Make>
Stage remembered(std::list<Stage>& stages, const Route& route, const Make& make) {
  const auto found = std::ranges::find_if(stages, [&](const Stage& stage) { return stage.choices.agrees_with(route); });
  if (found != stages.end()) {
    stages.splice(stages.begin(), stages, found);
  } else {
    if (stages.size() == kRememberedStages) stages.pop_back();
    stages.push_front(make());
  }
  Stage stage = stages.front();
  stage.choices.continue_with(route);
  return stage;
}

}  // namespace

Pipeline::Pipeline(importer::Lowered model, Backend& backend, precision::Mode mode, precision::Calibration* calibration)
    : model_(std::move(model)),
      backend_(backend),
      precision_{.mode = mode,
                 .fast_types = backend.target().fast_types,
                 .calibration = calibration,
                 .slow_types = backend.slow_types()} {}

Stage Pipeline::optimized(const Route& route) {
  return remembered(optimized_, route, [&] {
    Choices choices(route);
    auto graph = std::make_shared<Graph>(model_.graph);
    backend_.optimize(*graph, choices);
    return Stage{std::move(graph), std::move(choices)};
  });
}

Stage Pipeline::typed(const Route& route) {
  return remembered(typed_, route, [&] {
    Stage stage = optimized(route);
    auto graph = std::make_shared<Graph>(*stage.graph);
    stage.report = precision::assign(*graph, stage.choices, precision_);
    stage.graph = std::move(graph);
    return stage;
  });
}

Compiled Pipeline::compile(const Route& route) {
  const Activity activity("Compiling");
  Stage stage = typed(route);
  std::shared_ptr<const Plan> plan = backend_.lower(*stage.graph, stage.choices);
  return {{stage.graph->input_ports(), stage.graph->output_ports(), std::move(plan), model_.tail}, std::move(stage)};
}

void Pipeline::prefetch(const std::vector<Route>& routes) {
  std::vector<std::pair<std::shared_ptr<const Graph>, std::vector<Choices>>> groups;
  for (const Route& route : routes) {
    try {
      Stage stage = typed(route);
      auto group = std::ranges::find_if(groups, [&](const auto& known) { return known.first == stage.graph; });
      // Graphs beyond those that are remembered would be made twice.
      if (group == groups.end() && groups.size() + 1 == kRememberedStages) {
        groups.push_back({stage.graph, {std::move(stage.choices)}});
        break;
      }
      if (group == groups.end()) group = groups.insert(groups.end(), {stage.graph, {}});
      group->second.push_back(std::move(stage.choices));
    } catch (const Error&) {
      continue;  // The route's own trial will report this.
    }
  }
  for (const auto& [graph, builds] : groups) backend_.prefetch(*graph, builds);
}

Advice Pipeline::advise(const Route& route, double seconds) {
  Stage stage = typed(route);
  return backend_.advise(*stage.graph, std::move(stage.choices), seconds);
}

}  // namespace pn::engine
