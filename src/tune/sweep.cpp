#include "tune/sweep.h"

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "tune/budget.h"
#include "tune/confirm.h"
#include "tune/plan.h"
#include "tune/report/report.h"
#include "tune/validator.h"

namespace pn::tune {
namespace {

constexpr size_t kFinalists = 3;
constexpr double kFinalistMargin = 1.06;   // Over the fastest time.
constexpr double kCheckpointShare = 0.08;  // Of the time, spent on checking and saving the best so far.
constexpr int64_t kAdviceTicket = -1;
constexpr int64_t kCheckpointTicket = -2;

class Sweep {
 public:
  Sweep(Pool& pool, const SweepOptions& options)
      : options_(options),
        budget_(pool, options),
        trial_log_(options),
        store_(options.engine, options.save_all_engines),
        validator_(trial_log_, store_, options),
        dispatcher_(pool, options.trial_seconds, [this] { return carry_on(); }) {}

  SweepResult run() {
    std::vector<Route> hints = hints_from(options_.warm_start);
    if (std::optional<Description> builder = dispatcher_.start_workers(trial_log_.earlier_hardware())) {
      begin(*builder, std::move(hints));
      search_routes();
      conclude();
    }
    result_.trials = trial_log_.trials();
    if (const Trial* baseline = trial_log_.baseline()) result_.baseline = *baseline;
    result_.seconds = elapsed();
    result_.objective = options_.objective;
    progress_.stage = "done";
    report_progress();
    if (!options_.report.empty()) write_file(options_.report, html_report(result_, expression_, options_));
    return std::move(result_);
  }

 private:
  [[nodiscard]] double elapsed() const { return budget_.elapsed(); }
  [[nodiscard]] bool is_auto() const { return options_.search == SearchKind::Auto; }

  void begin(const Description& builder, std::vector<Route> hints) {
    keeps_engines_ = builder.keeps_engines;
    paired_ = keeps_engines_ && !options_.timing;
    if (!keeps_engines_ && (options_.objective != Objective::Latency || options_.max_device_bytes > 0)) {
      fail("An outside builder reports one time and no memory use. Remove --objective and --maxDeviceMemory.");
    }
    budget_.describe_work(keeps_engines_, dispatcher_.size());
    result_.identity = builder.identity;
    expression_ = expression_for(builder.knobs, options_);
    default_route_ = expression_.route(expression_.baseline());
    trial_log_.open(header_for(builder, expression_, options_), default_route_);
    search_ = is_auto() ? auto_search(expression_, {paired_, paired_ && !options_.expression, options_.pinned,
                                                    std::move(hints), options_.seed, options_.advice_share})
                        : listed_search(options_.search, expression_);
    search_->recall(trial_log_.trials());
    const auto scaled = [](const Trial& trial) { return trial.result.anchor_ms > 0; };
    if (!paired_ && (dispatcher_.size() > 1 || std::ranges::any_of(trial_log_.trials(), scaled))) {
      dispatcher_.calibrate_with(trial_job({.route = default_route_}));
    }
    if (!is_auto()) {
      log::info("Expanded to {} build route configurations", options_.search == SearchKind::Full
                                                                 ? expression_.combination_count()
                                                                 : fmt::format("{:.0f}", search_->remaining()));
    }
    if (options_.resume) log::info("Continuing after {} finished trials.", trial_log_.trials().size());
    for (const Trial& trial : trial_log_.trials()) {
      earlier_seconds_ = std::max(earlier_seconds_, trial.seconds);
      progress_.rejected += !trial.result.passed();
    }
  }

  [[nodiscard]] int64_t started() const { return std::ssize(trial_log_.trials()) + std::ssize(flying_); }

  bool carry_on() {
    result_.cancelled = result_.cancelled || (options_.cancelled && options_.cancelled());
    if (elapsed() >= progress_.seconds + 0.1) report_progress();
    return !result_.cancelled;
  }

  void report_progress() {
    progress_.seconds = elapsed();
    if (!options_.on_progress) return;
    progress_.trials = std::ssize(trial_log_.trials());
    if (search_) {
      if (const Trial* baseline = trial_log_.baseline()) progress_.default_ms = baseline->result.ms;
      if (const Trial* best = leader()) progress_.best_ms = best->result.ms;
      progress_.seconds_left = budget_.seconds_left(started(), search_->remaining() + 1);
    }
    options_.on_progress(progress_);
  }

  // The search

  void search_routes() {
    const std::optional<Outcome> earlier = trial_log_.outcome();
    exhausted_ = earlier && earlier->exhausted;
    if (exhausted_) return;
    while (carry_on()) {
      keep_best_on_disk();
      while (dispatcher_.has_room() && carry_on() && post_next()) {
      }
      // A leader that fails its full check gives the search moves to try again.
      if (exhausted_) keep_best_on_disk();
      if (!dispatcher_.has_work() && (dispatcher_.has_room() || !may_search())) break;
      if (std::optional<Completed> completed = dispatcher_.wait()) settle(std::move(*completed));
      if (trial_log_.baseline() && budget_.is_overrun()) break;
    }
    exhausted_ = exhausted_ && flying_.empty() && !result_.cancelled;
    dispatcher_.abandon_all();
    for (const auto& [index, proposal] : std::exchange(flying_, {})) log_task("ABORT", index, proposal.route);
    // The default route always competes, whether or not the expression lists it.
    if (!trial_log_.baseline() && carry_on()) post_trial({.route = default_route_});
    while (dispatcher_.has_work() && carry_on()) {
      if (std::optional<Completed> completed = dispatcher_.wait()) record(std::move(*completed));
    }
    dispatcher_.abandon_all();
  }

  [[nodiscard]] bool may_search() const {
    const Allowance left = budget_.left(started());
    return left.seconds > 0 && left.trials > 0;
  }

  bool post_next() {
    if (!may_search()) return false;
    std::optional<Search::Request> request = search_->ask(budget_.left(started()));
    exhausted_ = !request && !dispatcher_.has_work();
    if (!request) return false;
    if (auto* advise = std::get_if<AdviseJob>(&*request)) {
      dispatcher_.post(kAdviceTicket, std::move(*advise));
      return true;
    }
    auto& proposal = std::get<Proposal>(*request);
    const auto same_route = [&](const auto& flight) { return flight.second.route == proposal.route; };
    if (const Trial* known = trial_log_.find(proposal.route)) {
      search_->tell(*known);
    } else if (std::ranges::any_of(flying_, same_route)) {
      ++echoes_[proposal.route];
    } else {
      post_trial(std::move(proposal));
    }
    return true;
  }

  [[nodiscard]] TrialJob trial_job(const Proposal& proposal) const {
    const Trial* anchor = proposal.anchor < 0 ? trial_log_.baseline() : trial_log_.find(proposal.anchor);
    TrialJob job{.route = proposal.route,
                 .check = options_.save_all_engines ? Check::Full : proposal.check,
                 .objective = options_.objective,
                 .max_device_bytes = options_.max_device_bytes,
                 .fixed_timing = options_.timing.has_value(),
                 .timing = options_.timing.value_or(Timing{}),
                 .paired = paired_ && !(anchor && anchor->result.status == Status::Crashed),
                 .anchor = anchor ? anchor->route : default_route_,
                 .upcoming = proposal.upcoming};
    const Trial* best = leader();
    if (best && anchor && anchor->result.ms > 0)
      job.ratio_to_beat = proposal.must_win ? 1 : best->result.ms / anchor->result.ms;
    return job;
  }

  void post_trial(Proposal proposal) {
    const int64_t index = trial_log_.reserve_index();
    TrialJob job = trial_job(proposal);
    if (job.check == Check::Full || !keeps_engines_) job.engine = store_.place_for(index);
    log_task("BEGIN", index, proposal.route);
    flying_.emplace(index, std::move(proposal));
    dispatcher_.post(index, std::move(job));
  }

  void log_task(std::string_view state, int64_t index, const CompactRoute& route) const {
    if (!options_.log_trials) return;
    fmt::print("&&&& TASK_{} [iter={}] BuildRoute = '{}'\n", state, index, route.text());
    std::fflush(stdout);
  }

  void settle(Completed completed) {
    if (completed.ticket == kAdviceTicket) {
      const auto* advice = std::get_if<Advice>(&completed.reply);
      if (!advice) log::warning("The builder gave no advice: {}", std::get<Failure>(completed.reply).message);
      search_->tell(advice ? *advice : Advice{});
    } else if (completed.ticket == kCheckpointTicket) {
      budget_.count_checkpoint(completed.seconds);
      const int64_t index = std::exchange(checkpoint_, -1);
      const bool passed = validate(index, std::move(completed.reply));
      // The search may have moved on meanwhile, but this is still better than what is on disk.
      if (passed && store_.in_use()) store_.publish(*trial_log_.find(index));
      exhausted_ = exhausted_ && passed;
      next_checkpoint_ = passed ? elapsed() + completed.seconds / kCheckpointShare : 0;
    } else {
      const Trial& trial = record(std::move(completed));
      const auto echoes = echoes_.extract(trial.route);
      for (int told = 0; told <= (echoes ? echoes.mapped() : 0); ++told) search_->tell(trial);
    }
  }

  const Trial& record(Completed completed) {
    const Proposal proposal = std::move(flying_.extract(completed.ticket).mapped());
    const Trial& trial = trial_log_.add({.index = completed.ticket,
                                         .route = proposal.route,
                                         .result = measurement_in(std::move(completed.reply)),
                                         .seconds = earlier_seconds_ + elapsed(),
                                         .anchor = proposal.anchor,
                                         .engine_hash = store_.accept(completed.ticket)});
    const Measurement& result = trial.result;
    if (result.status != Status::Crashed) budget_.count_trial(completed.seconds, result.ms);
    progress_.rejected += !result.passed();
    const std::string line = fmt::format("Trial {}: {}", trial.index,
                                         result.passed() ? fmt::format("{:.6g} ms", result.ms) : result.message);
    log::write(options_.log_trials ? log::Level::Info : log::Level::Verbose, line);
    log_task(result.passed() ? "END" : "ABORT", trial.index, trial.route);
    return trial;
  }

  // The engine on disk

  [[nodiscard]] const Trial* leader() const {
    const std::optional<CompactRoute> incumbent = search_->incumbent();
    if (const Trial* trial = incumbent ? trial_log_.find(*incumbent) : nullptr; trial && trial->result.passed())
      return trial;
    const std::vector<const Trial*> best = trial_log_.fastest(1);
    return best.empty() ? nullptr : best.front();
  }

  bool validate(int64_t index, Reply reply) {
    const bool passed = validator_.settle(index, std::move(reply));
    progress_.rejected += !passed;
    search_->reconsider(*trial_log_.find(index));
    return passed;
  }

  void keep_best_on_disk() {
    const Trial* best = leader();
    if (!best || checkpoint_ >= 0) return;
    if (!validator_.is_validated(*best)) {
      const bool is_due = exhausted_ || elapsed() >= next_checkpoint_ || validator_.is_doubtful(*best);
      if (!is_due || !dispatcher_.has_room() || !may_search()) return;
      checkpoint_ = best->index;
      return dispatcher_.post(kCheckpointTicket, validator_.job_for(*best));
    }
    if (!store_.in_use() || std::exchange(trials_stored_, trial_log_.trials().size()) == trial_log_.trials().size())
      return;
    store_.publish(*best);
    std::set<int64_t> contenders = {best->index};
    for (const Trial* trial : finalists()) contenders.insert(trial->index);
    if (const Trial* baseline = trial_log_.baseline()) contenders.insert(baseline->index);
    store_.keep_only(contenders);
  }

  // The end

  /// Without the default route, or any engine equal to it.
  [[nodiscard]] std::vector<const Trial*> finalists() const {
    std::vector<const Trial*> chosen;
    if (const Trial* baseline = trial_log_.baseline()) chosen.push_back(baseline);
    const size_t skipped = chosen.size();
    const auto consider = [&](const Trial* trial) {
      if (!trial || !trial->result.passed() || chosen.size() == skipped + kFinalists) return;
      const std::string& engine = trial->result.fingerprint;
      const auto same = [&](const Trial* other) {
        if (other == trial) return true;
        // An outside builder's engines cannot be compared, but times that agree to the last digit are no coincidence.
        return engine.empty() ? other->result.passed() && other->result.ms == trial->result.ms
                              : other->result.fingerprint == engine;
      };
      if (std::ranges::none_of(chosen, same)) chosen.push_back(trial);
    };
    for (const CompactRoute& route : search_->favourites()) consider(trial_log_.find(route));
    consider(leader());
    const std::vector<const Trial*> best = trial_log_.fastest(kFinalists + 1);
    for (const Trial* trial : best) {
      // Where one has been withdrawn, the fastest trials are mostly its descendants.
      if (validator_.has_withdrawn() && trial->result.check != Check::Full) continue;
      if (trial->result.ms <= kFinalistMargin * best.front()->result.ms) consider(trial);
    }
    chosen.erase(chosen.begin(), chosen.begin() + skipped);
    return chosen;
  }

  /// Measures the finalists again. Null if nothing has passed.
  const Trial* choose_winner() {
    result_.gain.reset();
    std::vector<const Trial*> entrants = finalists();
    const Trial* baseline = trial_log_.baseline();
    const bool default_passed = baseline && baseline->result.passed();
    if (default_passed) entrants.insert(entrants.begin(), baseline);
    if (entrants.empty()) return nullptr;
    result_.default_ms = baseline ? baseline->result.ms : 0;
    result_.winner_ms = entrants.front()->result.ms;
    if (entrants.size() == 1) return entrants.front();

    progress_.stage = "confirming";
    std::vector<CompactRoute> routes(entrants.size());
    std::ranges::transform(entrants, routes.begin(), &Trial::route);
    const Confirmation found =
        confirm(dispatcher_, routes,
                {options_.objective, keeps_engines_, budget_.confirmation_seconds(), [this] { return elapsed(); }});
    if (!found.gain) return entrants.front();
    const bool beaten = found.gain->significant;
    result_.winner_ms = beaten ? found.fastest_ms : found.default_ms;
    if (default_passed) {
      result_.gain = found.gain;
      result_.default_ms = found.default_ms;
    }
    return entrants[beaten ? found.fastest : 0];
  }

  /// The winner of the sweep that this one resumes, if nothing has been tried since.
  const Trial* earlier_winner() {
    const std::optional<Outcome> outcome = trial_log_.outcome();
    const Trial* winner = outcome ? trial_log_.find(outcome->winner) : nullptr;
    if (!outcome || !winner || !winner->result.passed()) return nullptr;
    std::tie(result_.gain, result_.default_ms, result_.winner_ms) =
        std::tie(outcome->gain, outcome->default_ms, outcome->winner_ms);
    return winner;
  }

  /// After Ctrl-C nothing more is measured: the fastest engine that has had its full check stands.
  const Trial* interrupted_winner() {
    const Trial* best = validator_.fastest();
    result_.gain.reset();
    result_.default_ms = trial_log_.baseline() ? trial_log_.baseline()->result.ms : 0;
    result_.winner_ms = best ? best->result.ms : 0;
    return best;
  }

  bool validate_now(const Trial& trial) {
    if (validator_.is_validated(trial)) return true;
    Reply reply = dispatcher_.call(validator_.job_for(trial));
    return !result_.cancelled && validate(trial.index, std::move(reply));
  }

  void conclude() {
    const Trial* winner = earlier_winner();
    while (carry_on() && !(winner && validate_now(*winner))) {
      // The leader's check comes first, so that a comparison is not spent on an engine that cannot be saved.
      while (carry_on() && leader() && leader()->result.check != Check::Full && !validate_now(*leader())) {
      }
      winner = choose_winner();
      if (!winner) break;
    }
    if (result_.cancelled) winner = interrupted_winner();
    if (!winner) return;
    if (store_.in_use()) store_.publish(*winner);
    result_.winner = *winner;
    if (winner->route != default_route_) {
      result_.changes = difference(winner->route.expanded(), default_route_.expanded());
    }
    if (result_.cancelled) return;
    trial_log_.close(
        {0, exhausted_, winner->index, winner->engine_hash, result_.gain, result_.default_ms, result_.winner_ms});
    if (options_.report.empty() || !keeps_engines_) return;
    result_.default_layers = layers_of(default_route_);
    result_.winner_layers = winner->route == default_route_ ? result_.default_layers : layers_of(winner->route);
  }

  std::vector<LayerTime> layers_of(const CompactRoute& route) {
    Reply reply = dispatcher_.call(ProfileJob{route});
    auto* profile = std::get_if<Profile>(&reply);
    return profile ? std::move(profile->layers) : std::vector<LayerTime>();
  }

  const SweepOptions& options_;
  Budget budget_;
  TrialLog trial_log_;
  EngineStore store_;
  Validator validator_;
  Dispatcher dispatcher_;

  bool keeps_engines_ = false;
  bool paired_ = false;
  Expression expression_;
  CompactRoute default_route_;
  std::unique_ptr<Search> search_;
  bool exhausted_ = false;
  std::map<int64_t, Proposal> flying_;
  std::map<CompactRoute, int> echoes_;  // How often a route in flight was proposed again.

  int64_t checkpoint_ = -1;  // The trial whose full check is in flight.
  double next_checkpoint_ = 0;
  size_t trials_stored_ = 0;

  double earlier_seconds_ = 0;
  Progress progress_{.stage = "searching"};
  SweepResult result_;
};

}  // namespace

SweepResult sweep(Pool& pool, const SweepOptions& options) {
  check_options(options);
  return Sweep(pool, options).run();
}

}  // namespace pn::tune
