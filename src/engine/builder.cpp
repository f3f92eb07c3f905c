#include "engine/builder.h"

#include <future>
#include <mutex>

#include "accuracy/sources.h"
#include "base/hash.h"
#include "base/log.h"
#include "engine/controls.h"
#include "engine/default_range.h"
#include "engine/points.h"
#include "engine/rollout.h"
#include "engine/sample_shapes.h"
#include "engine/truth.h"
#include "precision/tensorrt_cache.h"
#include "vision/head.h"

namespace pn::engine {
namespace {

using Origin = accuracy::Samples::Origin;

constexpr size_t kRunsOverARange = 16;  // About how often the gate runs the truth there.
constexpr int kTimedSpread = 4;
constexpr size_t kMostTimedShapes = 6;

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const auto* map = node.as<op::Map>();
    return map && std::ranges::count(map->expr.code, Fn::Quantize, &Instruction::function) > 0;
  });
}

float rounding_of(const BuildOptions& options, const Backend& backend) {
  if (options.precision == precision::Mode::Bf16) return 0x1p-8F;
  const bool is_exact =
      options.precision == precision::Mode::Fp32 && (backend.name() == "cpu" || !options.target.allow_tf32);
  return is_exact ? 0 : 0x1p-11F;
}

template <class Keep>
accuracy::Samples samples_where(const accuracy::Samples& samples, const Keep& keep) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (keep(samples.shapes(i))) positions.push_back(i);
  }
  return samples.select(positions);
}

void log_range(const Solver& range, const std::string& source) {
  const std::vector<Port> inputs = typical_ports(range.signature().inputs);
  const Profile profile = range.signature().range();
  const std::vector<std::string> rules = range.rules();
  log::info("The engine takes ({}){}{}, and ({}) is typical.{}", range_text(inputs, profile),
            rules.empty() ? "" : " where ", fmt::join(rules, " and "), shapes_text(inputs, profile.opt), source);
}

}  // namespace

std::string choose_backend(const std::string& wanted, const std::string& architecture) {
  if (!wanted.empty()) return std::string(find_backend(wanted).name);
  if (!architecture.empty()) {
    return architecture.starts_with("sm_") || architecture.starts_with("compute_") || architecture == "ampere+" ? "cuda"
                                                                                                                : "cpu";
  }
  const auto cuda = std::ranges::find(registered_backends(), "cuda", &BackendEntry::name);
  if (cuda == registered_backends().end()) return "cpu";
  const std::string obstacle = cuda->unavailable();
  if (obstacle.empty()) return "cuda";
  static std::once_flag once;
  std::call_once(once, [&] {
    if (cuda->has_device()) log::warning("This machine has a GPU, but the CPU is used, because {}.", obstacle);
  });
  return "cpu";
}

void Builder::choose_backend_and_target() {
  const BackendEntry& entry = find_backend(choose_backend(options_.backend, options_.target.architecture));
  const std::string obstacle = entry.unavailable();
  if (!obstacle.empty() && options_.target.architecture.empty()) {
    fail("The {} back end cannot run here: {} Use --backend=cpu, or name the GPU to build for with --arch=sm_90.",
         entry.name, obstacle.ends_with('.') ? obstacle : obstacle + ".");
  }
  backend_ = entry.create(options_.target);
  can_run_ = backend_->can_run();
  const bool fell_back = options_.backend.empty() && options_.target.architecture.empty() && entry.name == "cpu";
  log::info("Back end: {} ({}, {}){}", entry.name, backend_->target().device_name, backend_->target().architecture,
            fell_back ? ", because there is no usable GPU" : "");
}

std::vector<Graph> Builder::lower_profiles() const {
  const bool is_unset = options_.shapes.empty() && options_.profiles.empty() &&
                        !std::ranges::all_of(model_.inputs(), &importer::Declaration::is_static);
  // A raw file has no shape of its own.
  const bool takes_range = is_unset && options_.default_range && options_.samples.raw.empty();
  const auto seen =
      is_unset ? shapes_in_data(model_.inputs(), options_.samples, !takes_range) : std::vector<InputShapes>();
  std::vector<Graph> graphs;
  if (takes_range) {
    graphs.push_back(lower_over_default_range(model_, seen));
    log_range(Solver(Signature::of(graphs[0])),
              fmt::format(" That follows from the {}: --minShapes and --maxShapes set another range, and --shapes "
                          "one exact shape.",
                          seen.empty() ? "model" : "data"));
    return graphs;
  }
  for (const Profile& profile :
       resolve_profiles(model_.inputs(), options_.profiles, is_unset ? hinted_shapes(model_, seen) : options_.shapes)) {
    graphs.push_back(lower_profile(model_, profile));
    if (profile.min != profile.max) log_range(Solver(Signature::of(graphs.back())), "");
  }
  return graphs;
}

void Builder::open_samples(std::vector<Solver> solvers) {
  interface_ = {typical_ports(solvers[0].signature().inputs),
                known_extents(solvers[0].signature().typical_outputs()),
                {model_.metadata().begin(), model_.metadata().end()}};
  vision::record_image_settings(interface_, options_.image);
  for (const NamedShapes& named : options_.wanted_shapes) {
    try {
      Solver::Solution unused;
      choose_profile(solvers,
                     wanted_shapes_.emplace_back(with_shapes(interface_.inputs, shapes_of(interface_.inputs), named)),
                     unused);
    } catch (const Error& error) {
      fail("--prebuildShapes is outside the range. {}", error.what());
    }
  }
  accuracy::SampleOptions sampling = options_.samples;
  if (solvers.size() > 1 || !solvers[0].open_symbols().empty()) {
    sampling.shapes_for = shape_chooser(model_.inputs(), std::move(solvers));
  }
  samples_ = accuracy::Samples::open(interface_, sampling);
  stand_ins_ = std::make_shared<StandIns>(interface_, samples_, options_.samples);
}

void Builder::roll_out(const Solver& range) {
  const std::vector<StatePair> pairs = state_pairs(interface_.inputs, interface_.outputs, options_.state);
  if (pairs.empty() || samples_.origin() != Origin::Seeded) return;
  try {
    samples_ = rollout_samples(range, pairs, ranges_[0].truth);
    stand_ins_ = std::make_shared<StandIns>(interface_, samples_, options_.samples);
    log::info("The model has state, so it is checked on {}.", samples_.description());
  } catch (const Error& error) {
    log::info("The model's state is checked with seeded values, since it cannot make its own. {}", error.what());
  }
}

accuracy::Verdict Builder::judge_optional_inputs(Context& context) const {
  const std::vector<OptionalInput>& optional = model_.optional_inputs();
  NamedTensors given = options_.optional_values;
  for (size_t i = 1; i < optional.size(); ++i) {
    const auto& [name, kind, fallback] = optional[i - 1];
    if (optional[i].kind != OptionalInput::Kind::Presence) continue;
    given.try_emplace(name, accuracy::seeded_inputs({{name, fallback.type(), fallback.shape()}}, 0)[0]);
  }
  if (given.empty()) return {};
  for (const auto& [name, kind, fallback] : optional) {
    if (kind != OptionalInput::Kind::Presence) given.try_emplace(name, fallback);
  }
  const auto giving = [values = OptionalValues(optional).for_run(given)](const accuracy::Runner& runner) {
    return [runner, values](std::vector<Tensor> inputs) {
      inputs.insert(inputs.end(), values.begin(), values.end());
      return runner(inputs);
    };
  };
  accuracy::GateOptions limits = ranges_[0].limits;
  if (!limits.expected.empty()) limits.threshold.reset();
  limits.expected.clear();
  limits.screen_only = true;
  limits.nudged_model = nullptr;
  return accuracy::Gate(interface_, gate_samples_.spread(2), giving(ranges_[0].truth), limits)
      .screen(giving(runner_of(context)));
}

std::vector<Examples> Builder::suit_controls(const Graph& model, const accuracy::Runner& truth) {
  const auto suits = [&](const Examples& setting) {
    const flow::LoopLimit limit;
    try {
      for (const size_t position : samples_.choose(2)) truth(with_examples(samples_.inputs(position), setting));
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  // Pictures fill only the first input.
  const bool is_real =
      samples_.origin() == Origin::Rollout ||
      (samples_.origin() == Origin::User && (interface_.inputs.size() < 2 || samples_.load(0).pictures.empty()));
  std::vector<Examples> settings = is_real ? control_settings(model) : made_up_settings(model);
  if (const std::optional<Tensor> size = is_real ? std::nullopt : vision::picture_size_input(interface_)) {
    settings = {{std::nullopt, size}};
  }
  auto first = std::ranges::find_if(settings, &Examples::empty);
  if (!is_real && settings.size() > 1) first = std::ranges::find_if(settings, suits);
  if (first != settings.end()) std::rotate(settings.begin(), first, first + 1);
  examples_ = is_real ? examples_from(model, samples_.inputs(0)) : settings[0];
  samples_ = with_examples(samples_, settings[0]);
  return settings;
}

Builder::Builder(BuildOptions options)
    : options_(std::move(options)), model_(importer::Model::load(options_.model).with_port_types(options_.port_types)) {
  choose_backend_and_target();
  std::vector<Graph> graphs = lower_profiles();
  std::vector<Solver> solvers;
  solvers.reserve(graphs.size());
  for (const Graph& graph : graphs) solvers.emplace_back(Signature::of(graph));
  options_.gate.quantized_model = is_quantized(graphs[0]);
  if (options_.keeps_integers && options_.gate.quantized_model && backend_->name() == "cpu" &&
      std::ranges::count(backend_->target().fast_types, DType::I8) > 0) {
    options_.precision = precision::Mode::Int8;
  }
  options_.gate.engine_is_fp32 = options_.precision == precision::Mode::Fp32;
  open_samples(solvers);
  const auto is_in_first = [first = solvers[0]](const InputShapes& shapes) {
    return shapes.empty() || first.solve(shapes);
  };
  std::shared_ptr<GpuWitness> gpu;
  if (can_run_ && backend_->name() == "cuda") {
    const auto sample = [this, is_in_first] {
      const accuracy::Samples own = samples_where(samples_, is_in_first);
      if (own.size() == 0) fail("No sample has a shape of the first profile.");
      return own.inputs(0);
    };
    gpu = std::make_shared<GpuWitness>(graphs[0], sample, options_.target.device);
  }
  for (size_t i = 0; i < graphs.size(); ++i) {
    const size_t runs = samples_.size() + (solvers[i].open_symbols().empty() ? 0 : kRunsOverARange);
    ranges_.push_back({.truth = exact_runner(graphs[i], runs, gpu), .limits = options_.gate});
    ranges_[i].limits.nudged_model = nudged_runner(graphs[i], runs, accuracy::kNudge, gpu);
  }
  roll_out(solvers[0]);
  const std::vector<Examples> settings = suit_controls(graphs[0], ranges_[0].truth);

  // The main gate has the samples of the first profile. For a detector it has one shape, since it decodes one grid.
  const bool is_detector = vision::head_of(interface_).has_value();
  gate_samples_ = samples_where(samples_, is_in_first);
  if (gate_samples_.size() == 0)
    fail("No sample has a shape of the first profile, which is the one that is tuned. Add one.");
  InputShapes main_shapes = gate_samples_.shapes(0);
  precision::CalibrationData calibrating;
  if (options_.precision != precision::Mode::Fp32 && samples_.fit_for_calibration()) {
    auto [seen, unseen] = gate_samples_.split();
    // Expected outputs belong to samples by position, so all of those must be judged.
    if (options_.gate.expected.empty()) gate_samples_ = unseen;
    main_shapes = gate_samples_.shapes(0);
    calibrating = {seen.size(),
                   [samples = seen, optional = model_.optional_inputs()](size_t index) {
                     std::vector<Tensor> inputs = samples.inputs(index);
                     for (const OptionalInput& input : optional) inputs.push_back(input.fallback);
                     return inputs;
                   },
                   sha256(model_.hash() + shapes_text(interface_.inputs, shapes_of(interface_.inputs)) + seen.hash())};
  }
  if (!options_.calibration_cache.empty()) {
    precision::take_tensorrt_ranges(options_.calibration_cache, graphs[0], model_.result_names(), calibrating);
  }
  if (const size_t count = calibrating.count; count > 0 || !calibrating.known.empty()) {
    calibration_ = std::make_unique<precision::Calibration>(
        std::move(calibrating), [count, gpu](const Graph& graph) { return lending_runner(graph, count, gpu); });
  }
  const auto is_main = [&](const InputShapes& shapes) {
    return is_in_first(shapes) && (!is_detector || shapes.empty() || shapes == main_shapes);
  };
  gate_samples_ = samples_where(gate_samples_, is_main);
  const accuracy::Samples others = samples_where(samples_, std::not_fn(is_main));
  const bool typical_is_judged = samples_where(gate_samples_, [&](const InputShapes& shapes) {
                                   return shapes.empty() || shapes == shapes_of(interface_.inputs);
                                 }).size() > 0;

  for (size_t i = 0; i < graphs.size(); ++i) {
    ranges_[i].gate = std::make_unique<RangeGate>(RangeGate::Setup{.model = std::make_shared<Graph>(graphs[i]),
                                                                   .stand_ins = stand_ins_,
                                                                   .truth = ranges_[i].truth,
                                                                   .limits = ranges_[i].limits,
                                                                   .settings = settings,
                                                                   .wanted = wanted_shapes_,
                                                                   .own_samples = others,
                                                                   .typical_is_judged = i == 0 && typical_is_judged,
                                                                   .metric_is_for_samples = options_.profiles.empty(),
                                                                   .on_cpu = backend_->name() == "cpu",
                                                                   .rounding = rounding_of(options_, *backend_)});
    ranges_[i].pipeline =
        std::make_unique<Pipeline>(std::move(graphs[i]), *backend_, options_.precision, calibration_.get(),
                                   state_pairs(interface_.inputs, interface_.outputs, options_.state));
  }
}

Builder::~Builder() = default;

std::vector<Profile> Builder::profiles() const {
  std::vector<Profile> all;
  all.reserve(ranges_.size());
  for (const Range& range : ranges_) all.push_back(range.gate->range().signature().range());
  return all;
}

const accuracy::Gate& Builder::gate() {
  if (gate_) return *gate_;
  log::verbose("Running the FP32 model on {} samples", gate_samples_.size());
  const bool is_made_up = samples_.origin() != Origin::User;
  std::optional<flow::LoopLimit> limit;
  if (is_made_up) limit.emplace();
  const auto truth = [&](const std::vector<Tensor>& inputs) {
    try {
      return ranges_[0].truth(inputs);
    } catch (const Error& error) {
      fail("The FP32 model itself fails on {}. {}{}", is_made_up ? "made-up inputs" : "a sample", error.what(),
           is_made_up ? " Give real ones with --data or --loadInputs." : "");
    }
  };
  vision::Interface model = interface_;
  const InputShapes& shapes = gate_samples_.shapes(0);
  for (size_t i = 0; i < shapes.size(); ++i) model.inputs[i].shape = shapes[i];
  return gate_.emplace(model, gate_samples_, truth, ranges_[0].limits);
}

std::vector<TimingCase> Builder::timing_cases() const {
  const RangeGate& gate = *ranges_[0].gate;
  const Solver& range = gate.range();
  if (range.open_symbols().empty()) return {{gate_samples_.inputs(0)}};

  std::vector<TimingCase> cases;
  const auto add = [&](const InputShapes& shapes, const std::function<std::vector<Tensor>()>& load) {
    const auto same = std::ranges::find(cases, shapes, [](const TimingCase& one) { return shapes_of(one.inputs); });
    if (same == cases.end()) {
      cases.push_back({load()});
    } else {
      ++same->weight;
    }
  };
  const auto add_made_up = [&](const InputShapes& shapes) {
    add(shapes, [&] {
      std::vector<Tensor> inputs = stand_ins_->at(shapes, 1)[0];
      return samples_.origin() == Origin::User ? inputs : with_examples(std::move(inputs), examples_);
    });
  };
  if (samples_.origin() == Origin::User) {
    // Quantiles by cost stand for all the samples.
    std::vector<std::pair<int64_t, size_t>> by_size;
    for (size_t i = 0; i < samples_.size(); ++i) {
      const InputShapes& shapes = samples_.shapes(i);
      if (!shapes.empty() && !range.solve(shapes)) continue;
      int64_t elements = 0;
      for (const Shape& shape : shapes) elements += element_count(shape);
      by_size.emplace_back(elements, i);
    }
    std::ranges::sort(by_size);
    const size_t count = std::min(by_size.size(), kMostTimedShapes);
    for (size_t i = 0; i < count; ++i) {
      const size_t position = by_size[(2 * i + 1) * by_size.size() / (2 * count)].second;
      const InputShapes& shapes = samples_.shapes(position);
      add(shapes.empty() ? shapes_of(interface_.inputs) : shapes, [&] { return samples_.inputs(position); });
    }
  } else {
    if (samples_.origin() == Origin::Rollout) {
      add_made_up(shapes_of(interface_.inputs));
    } else {
      add(shapes_of(interface_.inputs), [&] { return samples_.inputs(0); });
    }
    for (const Point& point : spread_points(range, kTimedSpread)) {
      if (gate.is_affordable(point) && ranges_[0].gate->is_taken(point)) add_made_up(range.shapes_at(point));
    }
  }
  for (const InputShapes& shapes : wanted_shapes_) {
    if (range.solve(shapes)) add_made_up(shapes);
  }
  double total = 0;
  for (const TimingCase& one : cases) total += one.weight;
  for (TimingCase& one : cases) one.weight /= total;
  return cases;
}

Engine Builder::assemble(const Compiled& compiled) const {
  Engine engine{.backend = std::string(backend_->name()),
                .target = backend_->target(),
                .allow_tf32 = options_.target.allow_tf32,
                .route = compiled.stage.choices.resolved().text(),
                .precision = std::string(name_of(options_.precision)),
                .model_hash = model_.hash(),
                .metadata = {interface_.metadata.begin(), interface_.metadata.end()},
                .variants = {compiled.variant},
                .examples = examples_};
  if (!options_.state.empty()) engine.sections[kStateSection] = options_.state;
  for (const auto& [node, text] : compiled.stage.report.reasons) engine.precision_notes.push_back({node, text});
  return engine;
}

Context Builder::load(const Compiled& compiled) const {
  return Context(load_variant(backend_->name(), compiled.variant, options_.target.device), options_.session);
}

CaseTimer Builder::timer(const Compiled& compiled, const std::vector<TimingCase>& cases) const {
  return {load_variant(backend_->name(), compiled.variant, options_.target.device), options_.session, cases};
}

const accuracy::Verdict& Builder::probe(const Compiled& compiled) {
  const std::string fingerprint = compiled.variant.plan->fingerprint();
  if (const auto known = verdicts_.find(fingerprint); known != verdicts_.end()) return known->second;
  const accuracy::Gate& judge = gate();
  Context context = load(compiled);
  // The screen is quick but lenient: a search that built on a route that fails later would lose its work.
  accuracy::Verdict verdict = judge.screen(runner_of(context));
  if (verdict.passed()) verdict = judge_optional_inputs(context);
  if (verdict.passed()) verdict = judge.judge(runner_of(context));
  return verdicts_[fingerprint] = std::move(verdict);
}

CheckedEngine Builder::build(const Route& route) {
  // While a GPU's kernels compile, one at a time at first, the CPU has time for the truth over the range.
  std::future<void> truth;
  if (can_run_ && !gate_ && backend_->name() != "cpu" && !ranges_[0].gate->range().open_symbols().empty()) {
    truth = std::async(std::launch::async, [this] {
      gate();
      ranges_[0].gate->prepare();
    });
  }
  const Compiled compiled = pipeline().compile(route);
  if (truth.valid()) truth.get();
  return finish(compiled);
}

CheckedEngine Builder::finish(const Compiled& compiled) {
  CheckedEngine checked{.engine = assemble(compiled), .warnings = compiled.stage.report.warnings};
  for (const std::string& option : compiled.stage.choices.unused_overrides()) {
    checked.warnings.push_back(fmt::format("The route sets {}, but this build has no such site.", option));
  }
  std::optional<Context> context;
  if (can_run_) {
    gate();
    log::verbose("Loading the engine");
    context = load(compiled);
  }
  // A fingerprint hashes the weights, which a build that passes at once need not pay for.
  const auto known = verdicts_.empty() ? verdicts_.end() : verdicts_.find(compiled.variant.plan->fingerprint());
  if (!context) {
    checked.verdict.kept = "not checked";
    checked.warnings.emplace_back("This machine cannot run the engine, so its accuracy is NOT checked.");
  } else if (known != verdicts_.end() && known->second.passed()) {
    checked.verdict = known->second;
  } else {
    log::verbose("Judging the engine");
    checked.verdict = gate().judge(runner_of(*context));
    if (!checked.verdict.passed()) verdicts_[compiled.variant.plan->fingerprint()] = checked.verdict;
  }
  if (context && checked.verdict.passed()) {
    if (accuracy::Verdict verdict = judge_optional_inputs(*context); !verdict.passed())
      checked.verdict = std::move(verdict);
  }
  if (checked.verdict.passed()) add_ranges(checked, std::move(context));
  return checked;
}

void Builder::add_ranges(CheckedEngine& checked, std::optional<Context> context) {
  const Route route = shape_independent(Route::parse(checked.engine.route));
  std::vector<Variant>& variants = checked.engine.variants;
  size_t shapes = 0;
  for (Range& range : ranges_) {
    const bool is_first = &range == &ranges_.front();
    if (!is_first && range.passed && range.passed->first == route) {
      variants.push_back(range.passed->second);
      continue;
    }
    if (!is_first) {
      const Compiled compiled = range.pipeline->compile(route);
      variants.push_back(compiled.variant);
      if (can_run_) context = load(compiled);
    }
    if (context) {
      RangeGate::Result result = range.gate->judge(*variants.back().plan, runner_of(*context));
      if (!result.failure.passed()) {
        checked.verdict = std::move(result.failure);
        return;
      }
      shapes += result.shapes;
      std::ranges::move(result.warnings, std::back_inserter(checked.warnings));
    }
    if (!is_first) range.passed.emplace(route, variants.back());
  }
  if (shapes > 0)
    checked.verdict.kept += fmt::format("; it also passes at {} shape{} in range", shapes, shapes == 1 ? "" : "s");
}

vision::Interface interface_of(const Engine& engine) {
  return {engine.inputs(), known_extents(engine.outputs()), {engine.metadata.begin(), engine.metadata.end()}};
}

}  // namespace pn::engine
