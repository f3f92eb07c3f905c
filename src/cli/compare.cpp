// `pacenote compare`: how two engines differ in route, speed and accuracy.
#include <algorithm>
#include <cmath>

#include "cli/build_flags.h"
#include "cli/pictures.h"
#include "cli/verbs.h"
#include "detector/evaluation.h"
#include "engine/sample_shapes.h"

namespace pn::cli {
namespace {

constexpr size_t kListedDifferences = 40;
constexpr size_t kTimingRounds = 20;

struct Contender {
  explicit Contender(const Arguments& arguments)
      : path(arguments.text("loadEngine")),
        runtime(load_runtime(arguments)),
        context(runtime, session_options(arguments)) {}

  std::string path;
  std::shared_ptr<const engine::Runtime> runtime;
  engine::Context context;
};

void print_row(std::string_view label, std::string_view a, std::string_view b) {
  std::string line = fmt::format("{:<38} {:<22} {}", label, a, b);
  std::ranges::replace_if(
      line, [](unsigned char letter) { return letter < ' ' || letter == 127; }, ' ');
  fmt::print("{}\n", line);
}

void compare_builds(const engine::Engine& a, const engine::Engine& b, size_t most_listed) {
  const auto row = [&](std::string_view label, std::string (*describe)(const engine::Engine&)) {
    print_row(label, describe(a), describe(b));
  };
  row("Model", [](const engine::Engine& one) { return one.model_hash.substr(0, 12); });
  row("Target", [](const engine::Engine& one) { return one.backend + " " + one.target.architecture; });
  row("Precision allowed", [](const engine::Engine& one) { return one.precision; });
  row("Steps", [](const engine::Engine& one) { return std::to_string(one.plan().steps().size()); });
  row("Weights and activations, MiB", [](const engine::Engine& one) {
    const Plan& plan = one.plan();
    return fmt::format("{:.1f} + {:.1f}", plan.weight_bytes() / 0x1p20, plan.activation_bytes() / 0x1p20);
  });

  const Route first = Route::parse(a.route);
  const Route second = Route::parse(b.route);
  std::vector<Setting> settings = first.with(second).settings();
  const auto value = [](const Route& route, const Setting& setting) {
    return route.find(setting.option) ? *route.find(setting.option) : "-";
  };
  std::erase_if(settings, [&](const Setting& one) { return value(first, one) == value(second, one); });
  std::stable_partition(settings.begin(), settings.end(),
                        [](const Setting& one) { return one.option.find('@') == std::string::npos; });
  fmt::print("\nRoute: {}\n", settings.empty() ? "the same" : fmt::format("differs in {} setting(s)", settings.size()));
  for (const Setting& setting : std::span(settings).first(std::min(settings.size(), most_listed))) {
    print_row(setting.option, value(first, setting), value(second, setting));
  }
  if (settings.size() > most_listed)
    fmt::print("... and {} more, which --verbose lists\n", settings.size() - most_listed);
}

/// The two take turns, so that a change in the machine's speed falls on both.
void compare_speed(std::array<Contender, 2>& pair, const engine::TimingOptions& timing) {
  const auto run_for = [](Contender& one, double milliseconds) {
    std::vector<double> times;
    detector::LapTimer timer;
    for (double elapsed = 0; times.empty() || elapsed < milliseconds; elapsed += timer.lap()) {
      times.push_back(engine::timed_run(one.context).call);
    }
    return times;
  };
  for (Contender& one : pair) run_for(one, timing.warm_up_ms);
  std::array<std::vector<double>, 2> times;
  std::vector<double> ratios;
  for (size_t round = 0; round < kTimingRounds; ++round) {
    std::array<double, 2> medians{};
    for (const size_t side : {round % 2, 1 - round % 2}) {
      const std::vector<double> turn = run_for(pair[side], timing.duration_s * 1000 / (2 * kTimingRounds));
      times[side].insert(times[side].end(), turn.begin(), turn.end());
      medians[side] = engine::Distribution(turn).median();
    }
    ratios.push_back(medians[0] / medians[1]);
  }
  fmt::print("\nSpeed, call plus synchronise\n");
  for (const auto& [label, percent] : {std::pair{"median ms", 50.0}, {"p99 ms", 99.0}}) {
    print_row(label, fmt::format("{:.4f}", engine::Distribution(times[0]).percentile(percent)),
              fmt::format("{:.4f}", engine::Distribution(times[1]).percentile(percent)));
  }
  // The 6th and the 15th of 20 values bracket their true median with 95% confidence.
  std::ranges::sort(ratios);
  fmt::print("B is {:.3f} times as fast as A (95% interval {:.3f} to {:.3f}){}\n",
             engine::Distribution(ratios).median(), ratios[5], ratios[14],
             ratios[5] <= 1 && ratios[14] >= 1 ? ": no significant difference" : "");
}

void compare_map(const Arguments& arguments, const std::array<Contender, 2>& pair) {
  const auto is_detector = [](const Contender& one) {
    return vision::head_of(engine::interface_of(one.runtime->engine()));
  };
  if (!arguments.has("data") || !is_detector(pair[0]) || !is_detector(pair[1])) return;
  const std::vector<fs::path> images = vision::find_images(arguments.text("data"));
  std::vector<accuracy::MeanPrecision::Result> results;
  for (const Contender& one : pair) {
    detector::Detector detector(one.runtime, detector_options(arguments));
    const auto labels = accuracy::Labels::open(labels_path(arguments), images, detector.model());
    if (!labels) return;
    results.push_back(detector::evaluate(detector, images, *labels).precision);
  }
  print_row("mAP50", fmt::format("{:.4f}", results[0].map50), fmt::format("{:.4f}", results[1].map50));
  print_row("mAP50-95", fmt::format("{:.4f}", results[0].map50_95), fmt::format("{:.4f}", results[1].map50_95));
}

int compare_verb(const Arguments& arguments) {
  if (arguments.operands.size() != 1) fail("Name two engines: pacenote compare A.plan B.plan.");
  Arguments second = arguments;
  second.set("loadEngine", arguments.operands[0]);
  std::array pair{Contender(arguments), Contender(second)};
  vision::Interface model = engine::interface_of(pair[0].runtime->engine());
  const vision::Interface other = engine::interface_of(pair[1].runtime->engine());
  vision::record_image_settings(model, image_options(arguments));
  accuracy::SampleOptions sampling = sample_options(arguments);
  if (!vision::head_of(model) && engine::shape_chooser(pair[1].runtime->engine())) {
    sampling.shapes_for = engine::shape_chooser(pair[0].runtime->engine());
  }
  const accuracy::Samples samples = engine::samples_for(pair[0].runtime->engine(), model, sampling);
  const bool same_ports = model.inputs == other.inputs && model.outputs == other.outputs;

  print_row("", "A: " + pair[0].path, "B: " + pair[1].path);
  compare_builds(pair[0].runtime->engine(), pair[1].runtime->engine(),
                 arguments.has("verbose") ? SIZE_MAX : kListedDifferences);
  pair[0].context.write_inputs(samples.inputs(0));
  pair[1].context.write_inputs(
      (same_ports ? samples : engine::made_up_samples(pair[1].runtime->engine(), other.inputs)).inputs(0));
  if (const engine::TimingOptions timing = timing_options(arguments); timing.iterations > 0)
    compare_speed(pair, timing);

  fmt::print("\nAccuracy, on {}\n", samples.description());
  compare_map(arguments, pair);
  if (!same_ports) {
    fmt::print("Their inputs or outputs differ, so the outputs are not compared with each other.\n");
    return 0;
  }
  const accuracy::Gate gate(model, samples, engine::runner_of(pair[0].context), gate_options(arguments));
  const accuracy::Verdict verdict = gate.judge(engine::runner_of(pair[1].context));
  for (const accuracy::Measure& measure : verdict.measures) {
    print_row(measure.name, fmt::format("{:.4g} (limit {:.3g})", measure.value, measure.limit), measure.kind);
  }
  fmt::print("{}{}\n", verdict.passed() ? "B agrees with A within these limits." : "B differs from A. ",
             verdict.reason);
  return 0;
}

const RegisterVerb kCompareVerb({.name = "compare",
                                 .usage = "A.plan B.plan",
                                 .help = "Show how two engines differ in route, speed and accuracy.",
                                 .operand_flag = "loadEngine",
                                 .more_operands = true,
                                 .banners = false,
                                 .run = compare_verb});

}  // namespace
}  // namespace pn::cli
