#include "cli/trtexec.h"

#include <list>
#include <numeric>

#include "base/log.h"
#include "cli/build.h"
#include "cli/build_flags.h"
#include "cli/reports.h"
#include "cli/verbs.h"
#include "engine/sample_shapes.h"
#include "runtime/stopwatch.h"

namespace pn::cli {
namespace {

const RegisterFlags kInferenceFlags(
    "Timing", {
                  {.name = "infStreams", .value = "N", .fallback = "1", .help = "Run this many contexts at once."},
                  {.name = "streams", .value = "N"},
                  {.name = "skipInference", .help = "Stop after the build."},
                  {.name = "buildOnly"},
                  {.name = "timeDeserialize", .help = "Time only the loading of the engine."},
              });

void check_combination(const Arguments& arguments) {
  if (!arguments.has("onnx") && !arguments.has("loadEngine")) {
    fail("Give a model with --onnx=FILE, or an engine with --loadEngine=FILE.");
  }
  constexpr std::pair<const char*, const char*> kExclusive[] = {
      {"loadEngine", "onnx"},          {"loadEngine", "saveEngine"},
      {"loadEngine", "setBuildRoute"}, {"loadRefOutputs", "skipInference"},
      {"loadRefOutputs", "buildOnly"}, {"streams", "infStreams"}};
  for (const auto& [first, second] : kExclusive) {
    if (arguments.has(first) && arguments.has(second)) fail("--{} and --{} exclude each other.", first, second);
  }
}

engine::InputShapes shapes_to_run(const Arguments& arguments, const std::vector<Port>& inputs,
                                  const std::vector<engine::Profile>& profiles) {
  const engine::Profile& profile = profiles[arguments.integer("useProfile", 0, std::ssize(profiles) - 1)];
  engine::InputShapes shapes =
      engine::with_shapes(inputs, profile.opt, engine::parse_named_shapes(arguments.text("shapes"), "shapes"));
  if (arguments.has("useProfile") && !profile.contains(shapes)) {
    fail("The shapes ({}) are outside that profile's range ({}). Choose another with --useProfile.",
         engine::shapes_text(inputs, shapes), engine::range_text(inputs, profile));
  }
  return shapes;
}

/// An engine that is ready to run, and what is known of it so far.
struct Subject {
  std::shared_ptr<const engine::Runtime> runtime;
  accuracy::Verdict verdict;
  std::optional<accuracy::Samples> samples;  // Set if the build has judged the engine on the samples to be run.
};

/// Raw files hold tensors of the shapes to run, which the builder sees only if those are the first profile's `opt`.
bool runs_at_built_shapes(const Arguments& arguments) {
  const bool has_range = arguments.has("minShapes") || arguments.has("optShapes") || arguments.has("maxShapes");
  return !has_range || (!arguments.has("shapes") && arguments.integer("useProfile", 0) == 0);
}

Built build_for_run(const Arguments& arguments) {
  engine::BuildOptions options = build_options(arguments);
  if (!runs_at_built_shapes(arguments)) {
    options.samples.raw.clear();
    if (!options.gate.expected.empty()) options.gate.threshold.reset();
    options.gate.expected.clear();
  }
  return build_engine(arguments, std::move(options));
}

void time_loading(const Arguments& arguments, const engine::Engine& built) {
  const std::string bytes = engine::engine_bytes(built);
  std::vector<double> times;
  for (int64_t round = 0; round < std::max<int64_t>(arguments.integer("iterations", 0), 1); ++round) {
    const engine::Stopwatch clock;
    const engine::Runtime runtime(engine::parse_engine(bytes, "engine"), static_cast<int>(arguments.integer("device")));
    times.push_back(clock.ms());
  }
  log::info("Average deserialization time = {:g} milliseconds in {} iterations.", engine::Distribution(times).mean(),
            times.size());
}

int infer(const Arguments& arguments, Subject subject) {
  const engine::Engine& built = subject.runtime->engine();
  const engine::InputShapes shapes = shapes_to_run(arguments, built.inputs(), built.profiles());
  std::list<engine::Context> contexts;
  std::vector<engine::Context*> streams(arguments.integer(arguments.has("streams") ? "streams" : "infStreams", 1, 256));
  for (engine::Context*& stream : streams) {
    stream = &contexts.emplace_back(subject.runtime, session_options(arguments));
    stream->set_shapes(shapes);
  }
  engine::Context& context = contexts.front();

  accuracy::SampleOptions sampling = sample_options(arguments);
  if (!arguments.has("shapes") && !arguments.has("useProfile")) sampling.shapes_for = engine::shape_chooser(built);
  if (sampling.data.empty() && sampling.raw.empty()) {
    subject.samples = engine::made_up_samples(built, context.inputs());
  } else if (!subject.samples) {
    vision::Interface interface = engine::interface_of(built);
    interface.inputs = context.inputs();
    interface.outputs = engine::known_extents(context.outputs());
    subject.samples = accuracy::Samples::open(interface, sampling);
    if (const accuracy::GateOptions limits = gate_options(arguments);
        !limits.expected.empty() && subject.verdict.passed()) {
      // With no model at hand, an output that has no expected value is compared with itself.
      const accuracy::Runner runner = engine::runner_of(context);
      subject.verdict = accuracy::Gate(interface, *subject.samples, runner, limits).judge(runner);
      log_verdict(subject.verdict);
    }
  }

  // As in trtexec, timing goes on with the last pair's inputs.
  const std::vector<Tensor> inputs = subject.samples->inputs(sampling.raw.empty() ? 0 : sampling.raw.size() - 1);
  log::info("Timing ({}) on {}.", engine::shapes_text(built.inputs(), engine::shapes_of(inputs)),
            subject.samples->description());
  const std::vector<engine::TimedRun> runs = engine::time_runs(streams, inputs, timing_options(arguments));
  report_times(arguments, runs);
  report_outputs(arguments, context, inputs);
  report_profile(arguments, context, runs.size());
  const auto add_compute = [](double sum, const engine::TimedRun& timed) { return sum + timed.run.compute; };
  write_tuning_result(arguments, subject.verdict,
                      std::accumulate(runs.begin(), runs.end(), 0.0, add_compute) / runs.size());
  return subject.verdict.passed() ? 0 : 1;
}

const RegisterVerb kRunVerb({.name = "run",
                             .usage = "ENGINE",
                             .help = "Run and time an engine.",
                             .operand_flag = "loadEngine",
                             .run = run_as_trtexec});

}  // namespace

int run_as_trtexec(const Arguments& arguments) {
  check_combination(arguments);
  check_report_flags(arguments);
  timing_options(arguments);
  gate_options(arguments);
  if (arguments.has("streams")) log::warning("--streams is deprecated. Use --infStreams.");

  Subject subject;
  engine::Engine built;
  bool runs = !arguments.has("skipInference") && !arguments.has("buildOnly");
  if (arguments.has("loadEngine")) {
    built = load_engine(arguments);
    log::info("Loaded a {} engine, built for {}.", built.backend, built.target.device_name);
  } else {
    Built fresh = build_for_run(arguments);
    built = std::move(fresh.checked.engine);
    subject.verdict = std::move(fresh.checked.verdict);
    if (runs_at_built_shapes(arguments)) subject.samples = std::move(fresh.samples);
    runs &= fresh.can_run;
  }
  report_layers(arguments, built);
  if (runs && arguments.has("timeDeserialize")) time_loading(arguments, built);
  if (!runs || arguments.has("timeDeserialize")) return subject.verdict.passed() ? 0 : 1;
  subject.runtime = std::make_shared<engine::Runtime>(std::move(built), arguments.integer("device", 0, INT16_MAX));
  return infer(arguments, std::move(subject));
}

}  // namespace pn::cli
