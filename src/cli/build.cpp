#include "cli/build.h"

#include <algorithm>

#include "api/single_build.h"
#include "base/log.h"
#include "base/progress.h"
#include "cli/build_flags.h"
#include "cli/reports.h"
#include "cli/shared_flags.h"
#include "cli/sweep/workers.h"
#include "cli/verbs.h"
#include "route/knob_database.h"
#include "runtime/stopwatch.h"

namespace pn::cli {
namespace {

const RegisterFlags kRouteFlags(api::kModelOptions, {
                                                        {.name = "helpBuildRoute",
                                                         .value = "[KNOB]",
                                                         .help = "Print the knobs, or one of them, as JSON."},
                                                    });

void log_engine(const engine::Engine& built) {
  constexpr double kMebibyte = 1 << 20;
  const Plan& plan = built.plan();
  log::info("It has {} steps, {:.1f} MiB of weights and {:.1f} MiB of activations.", plan.steps().size(),
            plan.weight_bytes() / kMebibyte, plan.activation_bytes() / kMebibyte);
  const Route route = Route::parse(built.route);
  if (const std::string* confines = route.find("-confine_nan"); confines && *confines == "off") {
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
  api::RouteSource source{.timing_cache = timing_cache_path(arguments),
                          .optimization_level = settings_of(arguments, {api::kModelOptions}).config.optimization_level};
  if (arguments.has("setBuildRoute")) source.given = Choices(Route::parse(arguments.text("setBuildRoute"))).route();
  if (arguments.has("saveEngine")) check_writable(destination);

  const engine::Stopwatch clock;
  const Activity activity("Building");
  const auto builder = std::make_shared<engine::Builder>(std::move(options));
  Built built{api::build_checked(builder, source), builder->samples(), builder->can_run()};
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
  return built;
}

}  // namespace pn::cli
