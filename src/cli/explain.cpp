// `pacenote explain`: why a route fails its gate, and what to add to it so that it passes.
#include <map>

#include "base/log.h"
#include "cli/build_flags.h"
#include "cli/verbs.h"
#include "engine/blame.h"

namespace pn::cli {
namespace {

/// Judges each distinct engine once.
class RouteJudge {
 public:
  explicit RouteJudge(engine::Builder& builder) : builder_(builder) {}

  engine::Attempt judge(const engine::Compiled& compiled) {
    const auto [known, is_new] = reasons_.try_emplace(compiled.variant.plan->fingerprint());
    try {
      if (is_new) known->second = builder_.finish(compiled).verdict.reason;
    } catch (const std::exception& error) {
      known->second = error.what();
    }
    return {known->second.empty(), known->second, compiled.stage.choices.resolved(), compiled.stage.choices.sites()};
  }

  engine::Attempt attempt(const Route& route) {
    engine::Attempt result;
    try {
      result = judge(builder_.pipeline().compile(route));
    } catch (const std::exception& error) {
      result.reason = error.what();
    }
    log::verbose("{}: {}", route.text(), result.passed ? "passes" : result.reason);
    return result;
  }

 private:
  engine::Builder& builder_;
  std::map<std::string, std::string> reasons_;
};

std::string culprit_text(const Route& remedy) {
  const std::string& option = remedy.settings().front().option;
  const size_t at = option.find('@');
  if (remedy.settings().size() > 1) return fmt::format("{} decisions together", remedy.settings().size());
  if (at == std::string::npos) return "the knob " + option;
  return fmt::format("{} at the layer {}", option.substr(0, at), option.substr(at + 1));
}

int explain_verb(const Arguments& arguments) {
  const Route route = Choices(Route::parse(arguments.text("setBuildRoute"))).route();
  engine::Builder builder(build_options(arguments));
  if (!builder.can_run()) fail("Explaining runs engines, so it needs the device that --arch names. Remove --arch.");
  log::info("The gate: {}", builder.gate().description());

  RouteJudge judge(builder);
  const engine::Attempt failure = judge.attempt(route);
  if (failure.passed) {
    log::info("The route passes its gate, so there is nothing to explain.");
    return 0;
  }
  log::info("The route fails. {}", failure.reason);
  const std::vector<Route> remedies =
      engine::find_remedies(route, failure, KnobDatabase::declared(builder.backend().name()),
                            [&](const Route& changed) { return judge.attempt(changed); });
  if (remedies.empty()) {
    log::error(
        "No change of one knob, for any of its layers, makes it pass. Check the data, the reference outputs "
        "and the limits.");
    return 1;
  }
  for (const Route& remedy : remedies) {
    log::info("{} {}. This passes: --setBuildRoute=\"{}\"", &remedy == &remedies.front() ? "Blame" : "Or blame",
              culprit_text(remedy), route.with(remedy).text());
  }
  return 0;
}

const RegisterVerb kExplainVerb(
    {.name = "explain",
     .usage = "MODEL",
     .help = "Name the knob or layer that makes a route fail, and the override that avoids it.",
     .operand_flag = "onnx",
     .run = explain_verb});

}  // namespace
}  // namespace pn::cli
