#include "cli/build.h"

#include <algorithm>

#include "base/log.h"
#include "base/progress.h"
#include "cli/build_flags.h"
#include "cli/reports.h"
#include "cli/sweep/workers.h"
#include "cli/timing_cache.h"
#include "cli/verbs.h"
#include "engine/precision_search.h"
#include "route/knob_database.h"
#include "runtime/stopwatch.h"

namespace pn::cli {
namespace {

const RegisterFlags kRouteFlags(
    "Model and engine",
    {
        {.name = "setBuildRoute", .value = "ROUTE", .help = "Build with these knobs, as in \"-merge_maps=off\"."},
        {.name = "helpBuildRoute", .value = "[KNOB]", .help = "Print the knobs, or one of them, as JSON."},
        {.name = "builderOptimizationLevel",
         .value = "0..5",
         .fallback = "3",
         .help = "Up to 3, heuristics choose the tactics. 4 and 5 also time some, for about 5 and 20 seconds."},
    });

/// The median of `candidate`'s time over `incumbent`'s, run in turn.
double time_ratio(engine::CaseTimer& candidate, engine::CaseTimer& incumbent) {
  constexpr int kLeastRounds = 15;
  constexpr double kLeastSeconds = 0.2;
  std::vector<double> ratios;
  for (const engine::Stopwatch clock; ratios.size() < kLeastRounds || clock.seconds() < kLeastSeconds;) {
    ratios.push_back(candidate.one_run() / incumbent.one_run());
  }
  return engine::Distribution(std::move(ratios)).median();
}

/// The fastest of the back end's advised routes that stays accurate and keeps the user's settings.
Route timed_route(engine::Builder& builder, const Route& pinned, double seconds) {
  constexpr double kClearGain = 0.98;
  const std::vector<engine::TimingCase> cases = builder.timing_cases();
  const auto ready = [&](const Route& route) { return builder.timer(builder.pipeline().compile(route), cases); };
  Route best = pinned;
  engine::CaseTimer incumbent = ready(best);
  for (const Route& advised : builder.pipeline().advise(pinned, seconds).routes) {
    const Route route = advised.with(pinned);
    engine::CaseTimer candidate = ready(route);
    if (time_ratio(candidate, incumbent) < kClearGain &&
        builder.gate().judge(engine::runner_of(candidate.borrow())).passed()) {
      best = route;
      incumbent = ready(best);
    }
  }
  return best;
}

void log_engine(const engine::Engine& built) {
  constexpr double kMebibyte = 1 << 20;
  const Plan& plan = built.plan();
  log::info("It has {} steps, {:.1f} MiB of weights and {:.1f} MiB of activations.", plan.steps().size(),
            plan.weight_bytes() / kMebibyte, plan.activation_bytes() / kMebibyte);
  if (built.route.find("-confine_nan=off") != std::string::npos) {
    log::info(
        "It may spread a NaN or an infinity to nearby pixels and channels. If inputs hold those, add "
        "--setBuildRoute=-confine_nan=on.");
  }
  log::verbose("Build route: {}", built.route);
}

int build_verb(const Arguments& arguments) {
  if (arguments.text("saveEngine").empty()) fail("Say where to save the engine, with --saveEngine=FILE.");
  check_report_flags(arguments);
  const Built built = build_engine(arguments, build_options(arguments));
  report_layers(arguments, built.checked.engine);
  return built.checked.verdict.passed() ? 0 : 1;
}

int print_knobs(const Arguments& arguments) {
  const std::string backend = arguments.has("backend") ? arguments.choice("backend", {"cpu", "cuda"}) : "";
  const std::string knob = arguments.text("helpBuildRoute");
  const KnobDatabase knobs =
      knob.empty() || arguments.has("builder") ? builder_knobs(arguments) : KnobDatabase::declared(backend);
  fmt::print("{}\n", (knob.empty() ? knobs : knobs.only(knob)).json());
  return 0;
}

const RegisterVerb kBuildVerb({.name = "build",
                               .usage = "MODEL",
                               .help = "Build one engine, check it against the FP32 model, and save it.",
                               .operand_flag = "onnx",
                               .run = build_verb});
const RegisterVerb kKnobsVerb({.selected_by = {"helpBuildRoute"}, .banners = false, .run = print_knobs});

}  // namespace

void log_verdict(const accuracy::Verdict& verdict) {
  constexpr std::string_view kTensorLosses[] = {"L0", "L1", "L2", "LInf", "Cosine"};
  for (const auto& [name, kind, value, limit, passed] : verdict.measures) {
    if (std::ranges::count(kTensorLosses, kind) > 0) {
      log::info("Accuracy loss for tensor {} ({}): {:g}", name, kind, value);
    } else {
      log::verbose("{}: {} {:g}, limit {:g}", name, kind, value, limit);
    }
  }
  if (verdict.passed()) {
    log::info("Accuracy: {}", verdict.kept);
  } else {
    log::error("The accuracy check failed. {}", verdict.reason);
  }
}

Built build_engine(const Arguments& arguments, engine::BuildOptions options) {
  const fs::path destination = arguments.text("saveEngine");
  const fs::path cache = timing_cache_path(arguments);
  const int64_t level = arguments.integer("builderOptimizationLevel", 0, 5);
  Route route = Choices(Route::parse(arguments.text("setBuildRoute"))).route();
  if (arguments.has("saveEngine")) check_writable(destination);
  if (!cache.empty()) check_timing_cache(cache);

  const engine::Stopwatch clock;
  const Activity activity("Building");
  engine::Builder builder(std::move(options));
  // A route from the user is built as given, so that a tuner's trials stay independent.
  const bool may_recall = !cache.empty() && !arguments.has("setBuildRoute");
  std::optional<engine::CheckedEngine> checked = may_recall ? build_recalled(cache, builder) : std::nullopt;
  const bool times_tactics = !checked && level > 3 && builder.can_run();
  if (times_tactics) {
    if (!arguments.has("setBuildRoute")) route = engine::build_accurate(builder).raised;
    route = timed_route(builder, route, level == 4 ? 5 : 20);
  }
  const bool is_default = !arguments.has("setBuildRoute") && route.settings().empty();
  if (!checked) checked = is_default ? engine::build_accurate(builder).checked : builder.build(route);
  Built built{*std::move(checked), builder.samples(), builder.can_run()};
  const auto& [engine, verdict, warnings] = built.checked;
  log::info("Engine built in {:g} sec.", clock.seconds());
  log_engine(engine);
  for (const std::string& warning : warnings) log::warning("{}", warning);
  log_verdict(verdict);

  if (!verdict.passed()) {
    log::error(
        "The engine is not saved. 'pacenote tune' searches for a route that passes, and 'pacenote explain' names the "
        "layer to blame.");
  } else if (!destination.empty()) {
    save_engine(engine, destination);
    log::info("Saved the engine to {}", destination.string());
  }
  if (may_recall && times_tactics && verdict.passed()) remember_route(cache, engine);
  return built;
}

}  // namespace pn::cli
