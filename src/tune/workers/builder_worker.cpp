// Does jobs with a compiler in this process, keeping the last few engines loaded and every verdict.
#include <algorithm>
#include <cmath>
#include <list>

#include "base/error.h"
#include "base/log.h"
#include "tune/pool.h"
#include "tune/workers/stopwatch.h"
#include "tune/workers/verdicts.h"

namespace pn::tune {
namespace {

constexpr size_t kEnginesKept = 4;
constexpr double kCheapBuildSeconds = 0.25;

struct Built {
  CompactRoute route;
  std::shared_ptr<Candidate> engine;
  double seconds = 0;
};

class BuilderWorker final : public Worker {
 public:
  explicit BuilderWorker(std::unique_ptr<Builder> builder) : builder_(std::move(builder)) {}

  void prepare(const Job& job) override {
    const auto* trial = std::get_if<TrialJob>(&job);
    if (!trial) return;
    try {
      if (!trial->upcoming.empty()) {
        std::vector<Route> routes(trial->upcoming.size());
        std::ranges::transform(trial->upcoming, routes.begin(), &CompactRoute::expanded);
        builder_->prefetch(routes);
        for (size_t i = 0; i < routes.size(); ++i)
          unready_.emplace(std::hash<CompactRoute>()(trial->upcoming[i]), std::move(routes[i]));
      }
      if (trial->paired) {
        const auto anchor = engine_for(trial->anchor);
        // The first check also runs the reference, which no trial should pay for.
        if (verdicts_.empty()) verdicts_.of(*anchor, Check::Quick);
      }
    } catch (const std::exception& error) {
      log::verbose("Preparing a trial failed: {}", error.what());
      note_fault();
    }
  }

  Reply run(const Job& job) override {
    try {
      return std::visit([this](const auto& one) { return Reply(this->perform(one)); }, job);
    } catch (const std::bad_alloc&) {
      healthy_ = false;
      return Failure{"Out of host memory."};
    } catch (const std::exception& error) {
      note_fault();
      return Failure{error.what()};
    }
  }

  [[nodiscard]] bool healthy() const override { return healthy_; }

 private:
  void note_fault() { healthy_ = healthy_ && builder_->healthy(); }

  /// Two loads of one engine differ a little, by where their memory lies. `reload` draws again, where that is cheap.
  std::shared_ptr<Candidate> engine_for(const CompactRoute& route, bool reload = false, size_t kept = kEnginesKept) {
    const auto found = std::ranges::find(built_, route, &Built::route);
    if (found != built_.end() && (!reload || found->seconds >= kCheapBuildSeconds || found->engine->unload())) {
      built_.splice(built_.begin(), built_, found);
      return found->engine;
    }
    if (found != built_.end()) built_.erase(found);
    while (built_.size() >= kept) built_.pop_back();
    const double start = steady_seconds();
    std::shared_ptr<Candidate> engine = builder_->build(route.expanded());
    built_.push_front({route, engine, steady_seconds() - start});
    return engine;
  }

  Description perform(const DescribeJob&) { return {builder_->knobs(), builder_->identity(), true}; }

  Measurement perform(const TrialJob& job) {
    const double start = steady_seconds();
    const auto engine = engine_for(job.route);
    const double built = steady_seconds();
    const auto& [verdict, depth] = verdicts_.of(*engine, job.check);
    const double checked = steady_seconds();
    Measurement result{.status = verdict.passed ? Status::Passed : Status::Rejected,
                       .check = depth,
                       .losses = verdict.losses,
                       .strain = verdict.strain,
                       .accuracy = verdict.summary,
                       .device_bytes = engine->device_bytes(),
                       .fingerprint = engine->fingerprint()};
    if (!verdict.passed) result.message = verdict.reason.empty() ? "It failed the accuracy check." : verdict.reason;
    if (result.passed() && job.max_device_bytes > 0 && result.device_bytes > job.max_device_bytes) {
      constexpr double kMiB = 1 << 20;
      result.status = Status::Rejected;
      result.strain = static_cast<double>(result.device_bytes) / static_cast<double>(job.max_device_bytes);
      result.message = fmt::format("It needs {:.4g} MiB of device memory, over the cap of {:.4g} MiB.",
                                   result.device_bytes / kMiB, job.max_device_bytes / kMiB);
    }
    if (job.timed) time_once(job, *engine, result);
    log::verbose("Building took {:.3f} s, checking {:.3f} s and timing {:.3f} s.", built - start, checked - built,
                 steady_seconds() - checked);
    if (result.passed() && !job.engine.empty()) engine->save(job.engine);
    std::erase_if(unready_, [&](const auto& entry) { return builder_->is_ready(entry.second); });
    for (const auto& [hash, route] : unready_) result.unready.push_back(hash);
    return result;
  }

  void time_once(const TrialJob& job, Candidate& engine, Measurement& result) {
    const auto anchor = job.paired ? engine_for(job.anchor) : nullptr;
    const std::string key = result.fingerprint + " " + (anchor ? anchor->fingerprint() : "");
    auto found = timings_.find(key);
    result.repeated = found != timings_.end();
    if (!result.repeated) found = timings_.emplace(key, measure(job, engine, anchor.get(), result.passed())).first;
    const auto& [base_ms, log_ratio] = found->second;
    result.ms = base_ms * std::exp(log_ratio.value);
    result.anchor_ms = anchor ? base_ms : 0;
    result.error = log_ratio.error;
  }

  PairedTime measure(const TrialJob& job, Candidate& engine, Candidate* anchor, bool passed) {
    if (job.fixed_timing) return {time_fixed(engine, job.objective, job.timing)};
    if (!anchor) return {time_alone(engine, job.objective, 0.3)};
    if (anchor->fingerprint() == engine.fingerprint()) {
      return {time_alone(engine, job.objective, job.route == job.anchor ? 0.3 : 0.005)};
    }
    // A rejected engine is timed only for the record.
    const PairedTime first = time_paired(engine, *anchor, job.objective, passed ? job.ratio_to_beat : 1e-3);
    const auto [value, error] = first.log_ratio;
    if (!passed || job.ratio_to_beat <= 0) return first;
    const double lead = std::log(job.ratio_to_beat) - value;
    if (lead < error || lead > 0.03 + 4 * error) return first;
    // A narrow lead was picked out of many trials and is partly luck. A second timing is not.
    const auto second_anchor = engine_for(job.anchor, true);
    const auto second_engine = engine_for(job.route, true);
    return time_paired(*second_engine, *second_anchor, job.objective, job.ratio_to_beat);
  }

  Comparison perform(const CompareJob& job) {
    const size_t count = job.routes.size();
    std::vector<std::shared_ptr<Candidate>> held(count);
    std::vector<Candidate*> engines(count);
    for (size_t place = 0; place < count; ++place) {
      held[place] = engine_for(job.routes[(place + job.round) % count], true, count + 1);
      engines[place] = held[place].get();
    }
    const std::vector<double> times = time_in_turn(engines, job.objective, job.seconds_a_turn);
    Comparison comparison{std::vector<double>(count)};
    for (size_t place = 0; place < count; ++place) comparison.ms[(place + job.round) % count] = times[place];
    return comparison;
  }

  Advice perform(const AdviseJob& job) {
    const Route route = job.route.expanded();
    if (!job.openings) return builder_->advise(route, job.seconds);
    const bool is_accurate = verdicts_.of(*engine_for(job.route), Check::Quick).verdict.passed;
    return {is_accurate ? builder_->openings(route, job.seconds) : builder_->remedies(route, job.seconds)};
  }
  Profile perform(const ProfileJob& job) { return {engine_for(job.route)->profile()}; }

  std::unique_ptr<Builder> builder_;
  std::list<Built> built_;  // The most recently used first.
  std::map<size_t, Route> unready_;
  Verdicts verdicts_;
  std::map<std::string, PairedTime> timings_;
  bool healthy_ = true;
};

}  // namespace

std::unique_ptr<Worker> builder_worker(std::unique_ptr<Builder> builder) {
  return std::make_unique<BuilderWorker>(std::move(builder));
}

}  // namespace pn::tune
