#include "api/tuning_builder.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/parallel.h"
#include "engine/precision_search.h"
#include "engine/prefetcher.h"
#include "runtime/timing.h"
#include "tune/workers/stopwatch.h"

namespace pn::api {
namespace {

using engine::Prefetcher;

constexpr int kProfileRuns = 20;
constexpr int kMostLoweringThreads = 5;
constexpr double kSlowerBeyondHope = 0.03;       // A type that is this much slower throughout is not tried in part.
constexpr double kForegroundSurveyShare = 0.35;  // A GPU's survey goes on in the background.

tune::Verdict for_tuner(const accuracy::Verdict& verdict) {
  tune::Verdict result{verdict.passed(), verdict.reason, {}, verdict.strain(), verdict.kept};
  for (const accuracy::Measure& measure : verdict.measures) result.losses[measure.name] = measure.value;
  return result;
}

class EngineCandidate final : public tune::Candidate {
 public:
  EngineCandidate(engine::Builder& builder, Prefetcher& prefetcher, engine::Compiled compiled,
                  const std::vector<engine::TimingCase>& cases)
      : builder_(builder), prefetcher_(prefetcher), compiled_(std::move(compiled)), cases_(cases) {}

  [[nodiscard]] std::string fingerprint() const override { return plan().fingerprint(); }
  [[nodiscard]] Route resolved_route() const override { return compiled_.stage.choices.resolved(); }
  [[nodiscard]] int64_t device_bytes() const override { return plan().weight_bytes() + plan().activation_bytes(); }

  tune::Verdict check(tune::Check depth) override {
    if (depth == tune::Check::Full) return for_tuner(checked().verdict);
    const accuracy::Gate& gate = builder_.gate();
    // On a CPU each sample costs as much as a timed run.
    return for_tuner(gate.screen(engine::runner_of(timer().borrow()), builder_.backend().name() == "cpu" ? 2 : 4));
  }

  double time_one() override { return timer().one_run(); }
  double time_queued(int runs) override { return timer().queued_runs(runs); }

  std::vector<tune::LayerTime> profile() override {
    engine::Context& context = timer().commonest();
    const auto times = engine::profile_steps(context, kProfileRuns);
    const std::vector<StepInfo> steps = context.session().steps();
    std::vector<tune::LayerTime> layers;
    layers.reserve(times.size());
    for (size_t i = 0; i < times.size(); ++i) {
      layers.push_back({steps[i].name, steps[i].tactic, engine::Distribution(times[i]).median()});
    }
    return layers;
  }

  bool unload() override {
    timer_.reset();
    return true;
  }

  void save(const fs::path& path) override {
    const engine::CheckedEngine& whole = checked();
    if (!whole.verdict.passed()) fail("The engine is not saved, because it is inaccurate. {}", whole.verdict.reason);
    engine::save_engine(whole.engine, path);
  }

 private:
  [[nodiscard]] const Plan& plan() const { return *compiled_.variant.plan; }

  const engine::CheckedEngine& checked() {
    const Prefetcher::Pause pause(prefetcher_);
    if (!checked_) checked_ = builder_.finish(compiled_);
    return *checked_;
  }

  engine::CaseTimer& timer() {
    if (!timer_) timer_ = builder_.timer(compiled_, cases_);
    return *timer_;
  }

  engine::Builder& builder_;
  Prefetcher& prefetcher_;
  engine::Compiled compiled_;
  const std::vector<engine::TimingCase>& cases_;
  std::optional<engine::CaseTimer> timer_;
  std::optional<engine::CheckedEngine> checked_;
};

std::string settings_text(const engine::BuildOptions& options) {
  const accuracy::GateOptions& gate = options.gate;
  std::string text = fmt::format("precision={} tf32={} graph={} loss={} atol={} rtol={}", name_of(options.precision),
                                 options.target.allow_tf32, options.session.graph_replay, name_of(gate.loss),
                                 gate.tolerance.absolute, gate.tolerance.relative);
  const std::pair<const char*, std::optional<double>> limits[] = {{"maxMapDrop", gate.max_map_drop},
                                                                  {"minTop1Agreement", gate.min_top1},
                                                                  {"minCosine", gate.min_cosine},
                                                                  {"maxRelativeError", gate.max_relative_error},
                                                                  {"accuracyThreshold", gate.threshold}};
  for (const auto& [name, limit] : limits) {
    if (limit) text += fmt::format(" {}={}", name, *limit);
  }
  if (!options.image.head.empty()) text += " head=" + options.image.head;
  if (!gate.labels.empty()) text += " labels=" + gate.labels.filename().string();
  if (!options.state.empty()) text += " state=" + options.state;
  return text;
}

class EngineBuilder final : public tune::Builder {
 public:
  EngineBuilder(std::shared_ptr<engine::Builder> builder, Types types)
      : types_(types), owner_(std::move(builder)), builder_(*owner_), cases_(builder_.timing_cases()) {
    if (!builder_.can_run()) fail("Tuning times engines, so it needs the device that --arch names. Remove --arch.");
  }

  KnobDatabase knobs() override {
    const Prefetcher::Pause pause(prefetcher_);
    KnobDatabase database = KnobDatabase::declared(builder_.backend().name());
    // The lowest types seldom pass throughout. The search starts from what a plain build would settle for.
    const precision::Mode mode = builder_.options().precision;
    if (types_ == Types::Settled || (mode != precision::Mode::Int8 && mode != precision::Mode::Bf16)) return database;
    const Route raised = engine::build_accurate(builder_).raised;
    for (KnobEntry& knob : database.knobs) {
      if (const std::string* value = raised.find(knob.option)) knob.default_value = *value;
    }
    return database;
  }

  tune::Identity identity() override {
    Hasher data;
    data.add(builder_.samples().hash());
    for (const accuracy::RawFiles& files : builder_.options().gate.expected) {
      for (const auto& [name, path] : files) data.add(name).add(sha256(read_file(path)));
    }
    if (const fs::path& cache = builder_.options().calibration_cache; !cache.empty()) data.add(read_file(cache));
    std::string shapes;
    for (const engine::Profile& profile : builder_.profiles()) {
      shapes += (shapes.empty() ? "" : "; ") + engine::range_text(builder_.interface().inputs, profile);
      if (profile.min != profile.max) shapes += " at " + engine::shapes_text(builder_.interface().inputs, profile.opt);
    }
    const Target& target = builder_.backend().target();
    return {{"model", builder_.model().hash()},
            {"data", data.finish()},
            {"shapes", shapes},
            {"hardware", fmt::format("{} ({} {})", target.device_name, builder_.backend().name(), target.architecture)},
            {"settings", settings_text(builder_.options())}};
  }

  std::unique_ptr<tune::Candidate> build(const Route& route) override {
    return std::make_unique<EngineCandidate>(builder_, prefetcher_, prefetcher_.take(route), cases_);
  }

  /// A CPU has nothing to compile, and no core to spare while it is timed.
  void prefetch(const std::vector<Route>& routes) override {
    if (!is_on_cpu()) prefetcher_.add(routes);
  }

  bool is_ready(const Route& route) override { return prefetcher_.is_ready(route); }

  std::vector<Route> openings(const Route& route, double seconds) override {
    if (types_ == Types::Settled) return {};
    const Prefetcher::Pause pause(prefetcher_);
    const Route base = engine::shape_independent(route);
    const auto is_faster = [&](const Route& rung) {
      const auto lower = build(base.with(rung));
      const auto present = build(base);
      return tune::time_paired(*lower, *present, tune::Objective::Latency, 1).log_ratio.value < kSlowerBeyondHope;
    };
    return engine::accurate_precisions(builder_, base, seconds, is_faster);
  }

  std::vector<Route> remedies(const Route& route, double seconds) override {
    if (types_ == Types::Settled) return {};
    const Prefetcher::Pause pause(prefetcher_);
    return engine::higher_precisions(builder_, engine::shape_independent(route), seconds);
  }

  Advice advise(const Route& route, double seconds) override {
    return builder_.pipeline().advise(route, is_on_cpu() ? seconds : kForegroundSurveyShare * seconds);
  }

  /// A poisoned device fails whatever runs on it, so the smallest model shows whether it still works.
  bool healthy() override {
    try {
      Graph probe;
      probe.add_output("y", probe.apply(Fn::Relu, {probe.add_input("x", DType::F32, {1})}));
      engine::Pipeline pipeline(std::move(probe), builder_.backend(), precision::Mode::Fp32, nullptr);
      builder_.load(pipeline.compile({})).run({Tensor(DType::F32, {1})});
      return true;
    } catch (const std::exception& error) {
      log::verbose("The worker is unhealthy: {}", error.what());
      return false;
    }
  }

 private:
  [[nodiscard]] bool is_on_cpu() const { return builder_.backend().name() == "cpu"; }

  Types types_;
  std::shared_ptr<engine::Builder> owner_;
  engine::Builder& builder_;
  std::vector<engine::TimingCase> cases_;
  Prefetcher prefetcher_{builder_.pipeline(), std::clamp(usable_cores() / 3, 1, kMostLoweringThreads)};
};

}  // namespace

std::unique_ptr<tune::Builder> tuning_builder(std::shared_ptr<engine::Builder> builder, Types types) {
  return std::make_unique<EngineBuilder>(std::move(builder), types);
}

}  // namespace pn::api
