#include "engine/pipeline.h"

#include <algorithm>

#include "base/progress.h"

namespace pn::engine {
namespace {

/// Each stage may hold its own copy of rewritten weights, so few are kept.
constexpr size_t kRememberedStages = 4;

}  // namespace

template <class Make>
Stage Pipeline::remembered(std::list<Stage>& stages, const Route& route, const Make& make) {
  const auto recall = [&]() -> std::optional<Stage> {
    const std::scoped_lock lock(listing_);
    const auto found =
        std::ranges::find_if(stages, [&](const Stage& stage) { return stage.choices.agrees_with(route); });
    if (found == stages.end()) return std::nullopt;
    stages.splice(stages.begin(), stages, found);
    return *found;
  };
  std::optional<Stage> stage = recall();
  if (!stage) {
    const std::scoped_lock turn(making_);
    stage = recall();
    if (!stage) {
      if (const std::scoped_lock lock(listing_); stages.size() == kRememberedStages) stages.pop_back();
      stage = make();
      const std::scoped_lock lock(listing_);
      stages.push_front(*stage);
    }
  }
  stage->choices.continue_with(route);
  return std::move(*stage);
}

Compiled Begun::finish() && { return {{std::move(signature), plan.wait()}, std::move(stage)}; }

Pipeline::Pipeline(Graph model, Backend& backend, precision::Mode mode, precision::Calibration* calibration,
                   std::vector<flow::StatePair> state)
    : signature_(Signature::of(model)),
      model_(flow::cut(std::move(model), backend)),
      backend_(backend),
      precision_{.mode = mode,
                 .fast_types = backend.target().fast_types,
                 .calibration = calibration,
                 .slow_types = backend.slow_types()} {
  model_.state = std::move(state);
}

Stage Pipeline::optimized(const Route& route) {
  return remembered(optimized_, route, [&] {
    Choices choices(route);
    auto program = std::make_shared<flow::Program>(model_);
    flow::optimize(*program, backend_, choices);
    return Stage{std::move(program), std::move(choices)};
  });
}

Stage Pipeline::typed(const Route& route) {
  return remembered(typed_, route, [&] {
    Stage stage = optimized(route);
    auto program = std::make_shared<flow::Program>(*stage.program);
    stage.report = flow::assign_precision(*program, stage.choices, precision_);
    stage.program = std::move(program);
    return stage;
  });
}

Compiled Pipeline::compile(const Route& route) {
  const Activity activity("Compiling");
  Stage stage = typed(route);
  std::shared_ptr<const Plan> plan = flow::lower(*stage.program, backend_, stage.choices);
  return {{signature_, std::move(plan)}, std::move(stage)};
}

Begun Pipeline::begin(const Route& route) {
  Stage stage = typed(route);
  PendingPlan plan = flow::begin_lowering(*stage.program, backend_, stage.choices);
  return {signature_, std::move(plan), std::move(stage)};
}

bool Pipeline::remembers(const Stage& stage) const {
  const std::scoped_lock lock(listing_);
  return std::ranges::count(typed_, stage.program, &Stage::program) > 0;
}

Advice Pipeline::advise(const Route& route, double seconds) {
  Stage stage = typed(route);
  return flow::advise(*stage.program, backend_, std::move(stage.choices), seconds);
}

Route shape_independent(const Route& route) {
  Route kept;
  for (const auto& [option, value] : route.settings()) {
    const size_t at = option.find('@');
    if (at == std::string::npos || option.find(':') > at) kept.set(option, value);
  }
  return kept;
}

}  // namespace pn::engine
