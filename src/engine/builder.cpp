#include "engine/builder.h"

#include <algorithm>

#include "accuracy/nudge.h"
#include "base/hash.h"
#include "base/log.h"
#include "engine/padding.h"
#include "engine/shape_hints.h"
#include "engine/specializer.h"
#include "engine/truth.h"
#include "precision/tensorrt_cache.h"

namespace pn::engine {
namespace {

constexpr size_t kSamplesAtOtherShapes = 2;

/// A tail's outputs have no shape until it runs, so their open dimensions are 0 here.
std::vector<Port> model_outputs(std::vector<Port> graph_outputs, const std::optional<importer::HostTail>& tail) {
  if (!tail) return graph_outputs;
  std::vector<Port> ports;
  for (const auto& output : tail->outputs()) ports.push_back({output.name, output.type, output.shape(0)});
  return ports;
}

importer::Lowered lower_at(const importer::Model& model, const InputShapes& shapes) try {
  return model.lower(shapes);
} catch (const Error& error) {
  if (std::ranges::all_of(model.inputs(), &importer::Declaration::is_static)) throw;
  std::string text;
  for (size_t i = 0; i < shapes.size(); ++i)
    text += fmt::format("{}{}:{}", i ? "," : "", model.inputs()[i].name, shape_text(shapes[i]));
  fail("{} The input shapes were {}. If they do not suit the model, set others with --shapes or --minShapes.",
       error.what(), text);
}

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const auto* map = node.as<op::Map>();
    return map && std::ranges::count(map->expr.code, Fn::Quantize, &Instruction::function) > 0;
  });
}

template <class Metadata>
vision::Interface interface_with(const importer::Lowered& model, const Metadata& metadata) {
  return {model.graph.input_ports(),
          model_outputs(model.graph.output_ports(), model.tail),
          {metadata.begin(), metadata.end()}};
}

}  // namespace

std::string choose_backend(const std::string& wanted, const std::string& architecture) {
  if (!wanted.empty()) return std::string(find_backend(wanted).name);
  if (architecture.starts_with("sm_")) return "cuda";
  const auto cuda = std::ranges::find(registered_backends(), "cuda", &BackendEntry::name);
  return architecture.empty() && cuda != registered_backends().end() && cuda->unavailable().empty() ? "cuda" : "cpu";
}

Builder::Builder(BuildOptions options)
    : options_(std::move(options)), model_(importer::Model::load(options_.model).with_port_types(options_.port_types)) {
  const BackendEntry& entry = find_backend(choose_backend(options_.backend, options_.target.architecture));
  const std::string obstacle = entry.unavailable();
  if (!obstacle.empty() && options_.target.architecture.empty()) {
    fail("The {} back end cannot run here: {} Use --backend=cpu, or name the GPU to build for with --arch=sm_90.",
         entry.name, obstacle.ends_with('.') ? obstacle : obstacle + ".");
  }
  backend_ = entry.create(options_.target);
  can_run_ = obstacle.empty() && (options_.target.architecture.empty() || entry.name == "cpu" ||
                                  entry.create({.device = options_.target.device})->target().architecture ==
                                      backend_->target().architecture);
  const bool fell_back = options_.backend.empty() && options_.target.architecture.empty() && entry.name == "cpu";
  log::info("Back end: {} ({}, {}){}", entry.name, backend_->target().device_name, backend_->target().architecture,
            fell_back ? ", because there is no usable GPU" : "");

  profiles_ = resolve_profiles(model_.inputs(), options_.profiles, with_hinted_shapes(model_, options_));
  importer::Lowered lowered = lower_at(model_, profiles_.front().opt);
  if (lowered.tail) {
    std::string names;
    for (const std::string& name : lowered.tail->node_names()) names += (names.empty() ? "" : ", ") + name;
    log::info("{} These nodes run on the host: {}", lowered.tail->reason(), names);
  }
  interface_ = interface_with(lowered, model_.metadata());
  vision::record_image_settings(interface_, options_.image);
  options_.gate.quantized_model = is_quantized(lowered.graph);
  choose_other_shapes();

  gate_samples_ = samples_ = accuracy::Samples::open(interface_, options_.samples);
  precision::CalibrationData calibrating;
  if (options_.precision != precision::Mode::Fp32 && samples_.fit_for_calibration()) {
    auto [seen, unseen] = samples_.split();
    // Expected outputs belong to samples by position, so all of those must be judged.
    if (options_.gate.expected.empty()) gate_samples_ = unseen;
    calibrating = {seen.size(), [samples = seen](size_t index) { return samples.inputs(index); },
                   sha256(model_.hash() + shapes_text(interface_.inputs, profiles_.front().opt) + seen.hash())};
  }
  if (!options_.calibration_cache.empty()) {
    precision::take_tensorrt_ranges(options_.calibration_cache, lowered.graph, model_.result_names(), calibrating);
  }
  if (const size_t count = calibrating.count; count > 0 || !calibrating.known.empty()) {
    calibration_ = std::make_unique<precision::Calibration>(
        std::move(calibrating), [count](const Graph& graph) { return lending_runner(graph, count); });
  }
  pipeline_ = std::make_unique<Pipeline>(std::move(lowered), *backend_, options_.precision, calibration_.get());
}

Builder::~Builder() = default;

void Builder::add_other_shape(const InputShapes& shapes) {
  if (shapes != profiles_.front().opt && !std::ranges::count(other_shapes_, shapes, &OtherShapes::shapes)) {
    other_shapes_.push_back({shapes});
  }
}

void Builder::cover_range(const Profile& profile) {
  if (const auto whole_range = list_shapes(model_.inputs(), profile, kPrebuiltRange)) {
    for (const InputShapes& shapes : *whole_range) {
      try {
        if (shapes != profiles_.front().opt) (void)model_.lower(shapes);
        add_other_shape(shapes);
      } catch (const Error& error) {
        log::verbose("The model does not take ({}): {}", shapes_text(interface_.inputs, shapes), error.what());
      }
    }
    return;
  }
  std::vector<InputShapes> exact{profiles_.front().opt};
  for (const OtherShapes& other : other_shapes_) exact.push_back(other.shapes);
  if (const std::optional<BatchPlan> batches = plan_batches(model_, profile, exact)) {
    for (const InputShapes& shapes : batches->compiled) add_other_shape(shapes);
    padded_shapes_.insert(padded_shapes_.end(), batches->padded.begin(), batches->padded.end());
    return;
  }
  all_shapes_prebuilt_ = false;
  log::info("In the range ({}), a shape other than min, opt, max and --prebuildShapes is planned on first use.",
            range_text(interface_.inputs, profile));
}

void Builder::choose_other_shapes() {
  for (const Profile& profile : profiles_) {
    for (const InputShapes* shapes : {&profile.opt, &profile.min, &profile.max}) add_other_shape(*shapes);
  }
  for (const NamedShapes& named : options_.prebuilt_shapes) {
    const InputShapes shapes = with_shapes(interface_.inputs, profiles_.front().opt, named);
    if (std::ranges::none_of(profiles_, [&](const Profile& profile) { return profile.contains(shapes); })) {
      fail("--prebuildShapes gives ({}), which is outside the range ({}). Widen --minShapes and --maxShapes.",
           shapes_text(interface_.inputs, shapes), range_text(interface_.inputs, profiles_.front()));
    }
    add_other_shape(shapes);
  }
  for (const Profile& profile : profiles_) cover_range(profile);
}

accuracy::Runner Builder::truth(const importer::Lowered& model, const accuracy::Samples& samples) {
  const bool is_made_up = samples.origin() != accuracy::Samples::Origin::User;
  return [run = exact_runner(model, samples.size()), is_made_up](const std::vector<Tensor>& inputs) {
    try {
      return run(inputs);
    } catch (const Error& error) {
      fail("The FP32 model itself fails on {}. {}{}", is_made_up ? "made-up inputs" : "a sample", error.what(),
           is_made_up ? " Give real ones with --data or --loadInputs." : "");
    }
  };
}

const accuracy::Gate& Builder::gate() {
  if (!gate_) {
    log::verbose("Running the FP32 model on {} samples", gate_samples_.size());
    accuracy::GateOptions limits = options_.gate;
    limits.nudged_model = [model = pipeline_->model(), runs = gate_samples_.size()]() mutable {
      accuracy::nudge_weights(model.graph);
      return exact_runner(model, runs);
    };
    gate_.emplace(interface_, gate_samples_, truth(pipeline_->model(), gate_samples_), limits);
  }
  return *gate_;
}

accuracy::Gate Builder::gate_for(const importer::Lowered& model) const {
  const vision::Interface interface = interface_with(model, interface_.metadata);
  accuracy::Samples samples;
  try {
    samples = accuracy::Samples::open(interface,
                                      {.data = options_.samples.data, .limit = kSamplesAtOtherShapes, .quiet = true});
  } catch (const Error&) {
    samples = accuracy::Samples::open(interface, {.quiet = true});  // Unlike pictures, arrays fit one shape only.
  }
  accuracy::GateOptions limits = options_.gate;
  if (!limits.expected.empty()) limits.threshold.reset();
  limits.expected.clear();
  limits.screen_only = true;
  samples = samples.spread(kSamplesAtOtherShapes);
  return {interface, samples, truth(model, samples), limits};
}

Engine Builder::assemble(const Compiled& compiled) const {
  Engine engine{.backend = std::string(backend_->name()),
                .target = backend_->target(),
                .allow_tf32 = options_.target.allow_tf32,
                .route = compiled.stage.choices.resolved().text(),
                .precision = std::string(name_of(options_.precision)),
                .model_hash = model_.hash(),
                .metadata = {interface_.metadata.begin(), interface_.metadata.end()},
                .profiles = profiles_,
                .variant = compiled.variant};
  for (const auto& [node, text] : compiled.stage.report.reasons) engine.precision_notes.push_back({node, text});
  return engine;
}

Context Builder::load(const Compiled& compiled) const {
  const InputShapes shapes = shapes_of(compiled.variant.inputs);
  Engine bare{
      .backend = std::string(backend_->name()), .profiles = {{shapes, shapes, shapes}}, .variant = compiled.variant};
  return Context(std::make_shared<Runtime>(std::move(bare), options_.target.device), options_.session);
}

const accuracy::Verdict& Builder::probe(const Compiled& compiled) {
  const std::string fingerprint = compiled.variant.plan->fingerprint();
  if (const auto known = verdicts_.find(fingerprint); known != verdicts_.end()) return known->second;
  const accuracy::Gate& judge = gate();
  Context context = load(compiled);
  // The screen is quick but lenient: a search that built on a route that fails later would lose its work.
  accuracy::Verdict verdict = judge.screen(runner_of(context));
  if (verdict.passed()) verdict = judge.judge(runner_of(context));
  return verdicts_[fingerprint] = std::move(verdict);
}

CheckedEngine Builder::finish(const Compiled& compiled) {
  CheckedEngine checked{.engine = assemble(compiled), .warnings = compiled.stage.report.warnings};
  for (const std::string& option : compiled.stage.choices.unused_overrides()) {
    checked.warnings.push_back(fmt::format("The route sets {}, but this build has no such site.", option));
  }
  // A fingerprint hashes the weights, which a build that passes at once need not pay for.
  const auto known = verdicts_.empty() ? verdicts_.end() : verdicts_.find(compiled.variant.plan->fingerprint());
  if (known != verdicts_.end() && known->second.passed()) {
    checked.verdict = known->second;
  } else if (can_run_) {
    const accuracy::Gate& judge = gate();
    log::verbose("Loading the engine");
    Context context = load(compiled);
    log::verbose("Judging the engine");
    checked.verdict = judge.judge(runner_of(context));
    if (!checked.verdict.passed()) verdicts_[compiled.variant.plan->fingerprint()] = checked.verdict;
  } else {
    checked.verdict.kept = "not checked";
    checked.warnings.emplace_back("This machine cannot run the engine, so its accuracy is NOT checked.");
  }
  if (checked.verdict.passed()) add_other_shapes(checked);
  return checked;
}

void Builder::add_other_shapes(CheckedEngine& checked) {
  const Route route = shape_independent(Route::parse(checked.engine.route));
  for (OtherShapes& other : other_shapes_) {
    const std::string text = shapes_text(interface_.inputs, other.shapes);
    log::verbose("Building for ({})", text);
    if (other.passed && other.passed->first == route) {
      checked.engine.add_prebuilt(other.passed->second);
      continue;
    }
    Pipeline pipeline(lower_at(model_, other.shapes), *backend_, options_.precision, calibration_.get());
    const Compiled compiled = pipeline.compile(route);
    if (can_run_) {
      if (!other.gate) other.gate = gate_for(pipeline.model());
      Context context = load(compiled);
      if (accuracy::Verdict verdict = other.gate->screen(runner_of(context)); !verdict.passed()) {
        checked.verdict = std::move(verdict);
        checked.verdict.reason = fmt::format("At ({}): {}", text, checked.verdict.reason);
        return;
      }
    }
    other.passed.emplace(route, compiled.variant);
    checked.engine.add_prebuilt(compiled.variant);
  }
  checked.engine.padded = padded_shapes_;
  if (all_shapes_prebuilt_) return;
  Specializer::embed(checked.engine, model_, calibration_.get(),
                     options_.compile_new_shapes ? "" : backend_->general_code());
}

vision::Interface interface_of(const Engine& engine) {
  const Variant& main = engine.main();
  return {main.inputs, model_outputs(main.outputs, main.tail), {engine.metadata.begin(), engine.metadata.end()}};
}

}  // namespace pn::engine
