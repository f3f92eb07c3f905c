// The anytime search. With an outside builder, where each time is one noisy build, it is a screen of all the knobs.
// Where engines can be timed in pairs, it goes through the stages of kCycle for as long as they bring gains.
#include <algorithm>
#include <array>
#include <deque>

#include "route/knob.h"
#include "tune/search/descent.h"
#include "tune/search/screen.h"

namespace pn::tune {
namespace {

constexpr size_t kMostSettingsToTryAlone = 96;
constexpr size_t kNearMissesToPair = 6;
constexpr size_t kRescueDraws = 200;
constexpr double kOpeningsShare = 0.6;  // Of the time left.
constexpr double kLongestAdvice = 300;
constexpr size_t kMovesPerAdvice = 72;
constexpr size_t kMovesPerBroadChange = 12;

enum class Move : uint8_t { Openings, Structure, Advice, AdvisedMoves, Knobs, KnobPairs, LikeSites, Sites };

struct Stage {
  Move move;
  double share = 1;  // Of the budget that is left when it starts.
  size_t depth = 0;  // How many values of each site.
};

// Advice comes again wherever model-wide knobs may have changed, since they change the sites. Sites come before the
// other knobs, which seldom gain and may each cost a whole model's kernels.
constexpr auto kCycle = std::to_array<Stage>({
    {Move::Openings},
    {Move::Structure, 0.2},
    {Move::Advice},
    {Move::AdvisedMoves},
    {Move::LikeSites, 0.4, 6},
    {Move::Sites, 0.6, 3},
    {Move::Knobs, 0.3},
    {Move::Advice},
    {Move::AdvisedMoves},
    {Move::Sites, 0.7, 7},
    {Move::Knobs, 0.6},
    {Move::KnobPairs, 0.2},
    {Move::Advice},
    {Move::LikeSites, 0.5, 16},
    {Move::Sites, 0.5, 16},
});

Route model_wide_part(const Route& route) {
  Route part;
  for (const auto& [option, value] : route.settings()) {
    if (option.find('@') == std::string::npos) part.set(option, value);
  }
  return part;
}

/// "-knob" for "-knob@site".
std::string without_site(const std::string& option) { return option.substr(0, option.find('@')); }

/// Whether the model-wide knob can say the same for all sites.
bool is_declared_value(const std::string& site_option, const std::string& value) {
  const Knob* knob = find_knob(without_site(site_option).substr(1));
  return knob != nullptr && std::ranges::count((*knob)->values, value) > 0;
}

class AutoSearch final : public Search {
 public:
  AutoSearch(const Expression& expression, AutoOptions options)
      : expression_(expression),
        options_(std::move(options)),
        baseline_(expression.route(expression.baseline())),
        singles_(expression.single_changes()),
        random_(options_.seed) {}

  std::optional<Request> ask(const Allowance& left) override {
    std::optional<Request> request = next_request(left);
    if (request) ++outstanding_;
    return request;
  }

  void tell(const Trial& trial) override {
    --outstanding_;
    if (descent_) descent_->tell(trial);
    learn(trial);
  }

  void tell(const Advice& advice) override {
    --outstanding_;
    sites_ = advice.sites;
    if (!descent_) return remedies_.assign(advice.routes.begin(), advice.routes.end());
    for (const Route& route : advice.routes) descent_->offer_whole(descent_->route().with(permitted(route)));
    std::set<std::string> moved;
    for (const Route& move : advice.moves) {
      for (const Setting& setting : move.settings()) moved.insert(without_site(setting.option));
    }
    std::erase_if(sites_, [&](const Site& site) { return moved.contains(without_site(site.option)); });
    has_moves_ = !advice.moves.empty();
    if (has_moves_) descent_->keep_prefetched_routes();
    if (advice.routes.empty()) has_moves_ = offer_moves(*descent_, advice.moves);
  }

  void recall(const std::vector<Trial>& trials) override {
    std::map<int64_t, const CompactRoute*> routes = {{-1, &baseline_}};
    for (const Trial& trial : trials) {
      routes[trial.index] = &trial.route;
      if (descent_ && routes.contains(trial.anchor)) descent_->recall(trial, *routes[trial.anchor]);
      learn(trial);
    }
  }

  void reconsider(const Trial& trial) override {
    if (descent_) descent_->reconsider(trial);
    if (trial.result.passed()) return;
    check_ = Check::Full;  // The quick check has proved too lenient for this model.
    if (const auto point = expression_.locate(trial.route.expanded()); point && screen_) screen_->tell(*point, {});
  }

  [[nodiscard]] std::optional<CompactRoute> incumbent() const override {
    if (!descent_ || screening_) return std::nullopt;
    return descent_->route();
  }

  [[nodiscard]] std::vector<CompactRoute> favourites() const override {
    std::vector<CompactRoute> routes;
    if (screen_ && screening_) {
      for (const Point& point : screen_->best(1)) routes.push_back(expression_.route(point));
    } else if (descent_) {
      // The halfway route wins if the later, smaller gains were not real.
      const std::vector<CompactRoute> history = descent_->history();
      routes = {history.back(), history[history.size() / 2]};
    }
    return routes;
  }

  [[nodiscard]] double remaining() const override { return screen_ && !descent_ ? screen_->remaining() : INFINITY; }

 private:
  [[nodiscard]] Proposal plain(CompactRoute route) const { return {.route = std::move(route), .check = check_}; }

  /// Without what the user's expression or pins rule out.
  [[nodiscard]] Route permitted(const Route& route) const {
    Route kept;
    for (const auto& [option, value] : route.settings()) {
      const auto term = std::ranges::find(expression_.terms(), option, &Term::option);
      const bool listed = term != expression_.terms().end() && std::ranges::count(term->values, value) > 0;
      if (listed || (term == expression_.terms().end() && is_free_site(option))) kept.set(option, value);
    }
    return kept;
  }

  [[nodiscard]] bool is_free_site(const std::string& option) const {
    const size_t at = option.find('@');
    return options_.sites && at != std::string::npos && !options_.pinned.find(option) &&
           !options_.pinned.find(option.substr(0, at));
  }

  void learn(const Trial& trial) {
    if (!learnt_.insert(trial.index).second) return;
    if (trial.route == baseline_) baseline_rejected_ = trial.result.status == Status::Rejected;
    const std::optional<Point> point = expression_.locate(trial.route.expanded());
    if (!point) return;
    if (!screen_ && trial.result.passed()) {
      screen_.emplace(expression_, *point, options_.seed + learnt_.size());
      for (const Point& failure : early_failures_) screen_->tell(failure, {});
      // Our own knobs mostly switch a good thing off, so routes that set them at random are slow to build and to run.
      screening_ = !options_.paired || (!options_.sites && singles_.size() > kMostSettingsToTryAlone);
      if (options_.paired) descent_.emplace(trial, trial.route == baseline_);
    }
    if (!screen_) return early_failures_.push_back(*point);
    screen_->tell(*point, trial.result.passed() ? std::optional(trial.result.ms) : std::nullopt);
  }

  std::optional<Request> next_request(const Allowance& left) {
    if (!std::exchange(baseline_asked_, true)) return plain(baseline_);
    if (!screen_ && learnt_.empty()) return std::nullopt;
    if (hints_asked_ < options_.hints.size()) {
      Route hint = baseline_.expanded().with(permitted(options_.hints[hints_asked_++]));
      if (!descent_) return plain(hint);
      descent_->offer_whole(std::move(hint));
      return next_request(left);
    }
    if (!screen_) return rescue(left);
    if (screening_) {
      if (const auto point = screen_->ask(left)) return plain(expression_.route(*point));
      if (outstanding_ > 0 || !descent_) return std::nullopt;
      for (const Point& point : screen_->best(3)) descent_->offer_whole(expression_.route(point).expanded());
      screening_ = false;
    }
    return descent_ ? descend(*descent_, left) : std::nullopt;
  }

  /// Nothing has passed yet: the builder's remedies, each setting alone if they are few, then more and more of them at
  /// random.
  std::optional<Request> rescue(const Allowance& left) {
    if (options_.sites && baseline_rejected_ && !std::exchange(remedies_asked_, true))
      return openings_job(baseline_, left);
    if (remedies_asked_ && rescues_ == 0 && outstanding_ > 0) return std::nullopt;
    if (!remedies_.empty()) {
      const Route remedy = baseline_.expanded().with(permitted(remedies_.front()));
      remedies_.pop_front();
      return plain(remedy);
    }
    const size_t alone = options_.sites || singles_.size() <= kMostSettingsToTryAlone ? singles_.size() : 1;
    if (++rescues_ < alone) return plain(expression_.route(singles_[rescues_]));
    if (rescues_ >= alone + kRescueDraws) return std::nullopt;
    Point point = expression_.baseline();
    const uint64_t one_in = 1 + rescues_ % 4;
    for (size_t term = 0; term < point.size(); ++term) {
      if (random_() % one_in == 0) point[term] = random_() % expression_.terms()[term].values.size();
    }
    return plain(expression_.route(point));
  }

  std::optional<Request> descend(Descent& descent, const Allowance& left) {
    if (outstanding_ == 0 && hurried_below_) {
      advice_was_hurried_ = left.seconds < *hurried_below_;
      hurried_below_.reset();
    }
    while (true) {
      const bool stage_is_over = left.seconds < stage_end_.seconds || left.trials < stage_end_.trials;
      if (stage_is_over && descent.drop_unprepared()) cut_short_ = true;
      // Moves are made for one route, so they come in batches, each for the incumbent of the moment.
      const bool wants_moves = next_stage_ > 0 && kCycle[next_stage_ - 1].move == Move::AdvisedMoves && has_moves_;
      if (wants_moves && outstanding_ == 0 && descent.is_stalled()) return AdviseJob{descent.route(), 0};
      if (std::optional<Proposal> proposal = descent.ask()) return std::move(*proposal);
      if (outstanding_ > 0) return std::nullopt;
      if (wants_moves) continue;
      if (next_stage_ == kCycle.size()) {
        const bool gained = descent.gains() > std::exchange(gains_before_cycle_, descent.gains());
        if (!std::exchange(cut_short_, false)) {
          if (!gained || ++cycles_ >= 4) return std::nullopt;
          descent.forget();
        }
        next_stage_ = 0;
      }
      const Stage& stage = kCycle[next_stage_++];
      const auto after = [&](double budget) { return std::isfinite(budget) ? budget * (1 - stage.share) : 0; };
      stage_end_ = {after(left.seconds), after(left.trials)};
      for (Route& change : changes_of(stage, descent)) descent.offer(std::move(change));
      if (!options_.sites) continue;
      if (stage.move == Move::Openings && !advised_ && !remedies_asked_) return openings_job(descent.route(), left);
      if (stage.move != Move::Advice) continue;
      if (std::optional<AdviseJob> job = advice_job(descent.route(), left)) return std::move(*job);
    }
  }

  static AdviseJob openings_job(CompactRoute route, const Allowance& left) {
    return {std::move(route), std::min(kOpeningsShare * left.seconds, kLongestAdvice), true};
  }

  /// Advice holds until a model-wide knob changes. Advice that used up its time is asked to go on.
  std::optional<AdviseJob> advice_job(const Route& incumbent, const Allowance& left) {
    const bool holds = advised_ && model_wide_part(*advised_) == model_wide_part(incumbent);
    if (holds && !advice_was_hurried_) return std::nullopt;
    advised_ = incumbent;
    const double seconds = std::min(options_.advice_share * left.seconds, kLongestAdvice);
    hurried_below_ = left.seconds - 0.6 * seconds;
    return AdviseJob{incumbent, seconds};
  }

  /// Most moves need no new kernel. Broader changes go between them, and compile meanwhile. False if none is new.
  bool offer_moves(Descent& descent, const std::vector<Route>& moves) {
    std::vector<Route> broad = knob_changes(false);
    // A back end's own knobs leave the graph as it is, and cost least.
    std::stable_partition(broad.begin(), broad.end(),
                          [](const Route& knob) { return knob.text().find(':') != std::string::npos; });
    std::vector<Route> sites = like_site_changes(descent, 3);
    std::ranges::move(site_changes(descent, 2), std::back_inserter(sites));
    auto next_knob = broad.begin(), next_site = sites.begin();
    size_t offered = 0;
    for (auto move = moves.begin(); move != moves.end() && offered < kMovesPerAdvice; ++move) {
      if (permitted(*move) != *move || !descent.offer(*move) || ++offered % kMovesPerBroadChange != 0) continue;
      const bool is_knobs_turn = offered / kMovesPerBroadChange % 2 == 0;
      auto& next = is_knobs_turn ? next_knob : next_site;
      while (next != (is_knobs_turn ? broad : sites).end() && !descent.offer(*next++)) {
      }
    }
    return offered > 0;
  }

  [[nodiscard]] std::vector<Route> changes_of(const Stage& stage, const Descent& descent) const {
    if (stage.move == Move::Structure || stage.move == Move::Knobs) return knob_changes(stage.move == Move::Structure);
    if (stage.move == Move::KnobPairs) return knob_pairs(descent);
    if (stage.move == Move::LikeSites) return like_site_changes(descent, stage.depth);
    return stage.move == Move::Sites ? site_changes(descent, stage.depth) : std::vector<Route>();
  }

  [[nodiscard]] std::vector<Route> knob_changes(bool only_structural) const {
    const auto is_worth_trying = [&](std::string_view option) {
      const Knob* knob = find_knob(option.substr(1));
      if (knob == nullptr) return !only_structural;
      // What a user's expression lists is tried in any case.
      return only_structural ? (*knob)->is_structural : (*knob)->may_gain || !options_.sites;
    };
    std::vector<Route> changes;
    // Every knob's first alternative comes before any knob's second, in case the time runs out.
    for (size_t rank = 0, offered = 1; offered > 0; ++rank) {
      offered = 0;
      for (const Term& term : expression_.terms()) {
        if (rank >= term.values.size() || !is_worth_trying(term.option)) continue;
        const std::string& value = term.values[(term.start + 1 + rank) % term.values.size()];
        ++offered;
        if (!value.empty()) changes.emplace_back().set(term.option, value);
      }
    }
    return changes;
  }

  static std::vector<Route> knob_pairs(const Descent& descent) {
    const std::vector<Route> misses = descent.near_misses(kNearMissesToPair);
    std::vector<Route> changes;
    for (size_t second = 1; second < misses.size(); ++second) {
      for (size_t first = 0; first < second; ++first) changes.push_back(misses[first].with(misses[second]));
    }
    return changes;
  }

  /// Sites with the same choices are mostly one layer that the model repeats. Changed together, they show a gain that
  /// is too small to see in one, and in fewer trials.
  [[nodiscard]] std::vector<Route> like_site_changes(const Descent& descent, size_t depth) const {
    std::map<std::vector<std::string>, size_t> known;
    std::vector<std::vector<const Site*>> groups;
    for (const Site& site : sites_) {
      if (!is_free_site(site.option)) continue;
      std::vector<std::string> key = site.values;
      std::ranges::sort(key);
      key.insert(key.end(), {without_site(site.option), site.chosen});
      const size_t group = known.emplace(std::move(key), groups.size()).first->second;
      groups.resize(known.size());
      groups[group].push_back(&site);
    }
    std::vector<Route> changes;
    for (size_t rank = 0; rank < depth; ++rank) {
      for (const std::vector<const Site*>& group : groups) {
        if (group.size() < 2 || rank >= group[0]->values.size()) continue;
        if (is_declared_value(group[0]->option, group[0]->values[rank])) continue;
        Route change;
        for (const Site* site : group) {
          if (is_change(descent, *site, group[0]->values[rank])) change.set(site->option, group[0]->values[rank]);
        }
        if (!change.settings().empty()) changes.push_back(std::move(change));
      }
    }
    return changes;
  }

  static bool is_change(const Descent& descent, const Site& site, const std::string& value) {
    const std::string* forced = descent.route().find(site.option);
    return value != (forced ? *forced : site.chosen);
  }

  [[nodiscard]] std::vector<Route> site_changes(const Descent& descent, size_t depth) const {
    std::vector<Route> changes;
    for (size_t rank = 0; rank < depth; ++rank) {
      for (const Site& site : sites_) {
        if (rank >= site.values.size() || !is_free_site(site.option)) continue;
        if (is_change(descent, site, site.values[rank])) changes.emplace_back().set(site.option, site.values[rank]);
      }
    }
    return changes;
  }

  const Expression& expression_;
  AutoOptions options_;
  CompactRoute baseline_;
  std::vector<Point> singles_;
  std::mt19937_64 random_;
  Check check_ = Check::Quick;
  int64_t outstanding_ = 0;
  std::set<int64_t> learnt_;

  bool baseline_asked_ = false;
  size_t hints_asked_ = 0;
  bool baseline_rejected_ = false;
  bool remedies_asked_ = false;
  std::deque<Route> remedies_;
  size_t rescues_ = 0;
  std::vector<Point> early_failures_;

  std::optional<Screen> screen_;  // Both start with the first route that passes.
  std::optional<Descent> descent_;
  bool screening_ = false;

  size_t next_stage_ = 0;
  Allowance stage_end_{0, 0};
  bool cut_short_ = false;
  size_t gains_before_cycle_ = 0;
  int cycles_ = 0;
  std::optional<Route> advised_;         // The route that the advice is about.
  std::optional<double> hurried_below_;  // The seconds left, if the advice in flight takes most of its time.
  bool advice_was_hurried_ = false;
  std::vector<Site> sites_;  // But for those that the advice's moves stand in for.
  bool has_moves_ = false;   // Whether further advice may bring untried ones.
};

}  // namespace

std::unique_ptr<Search> auto_search(const Expression& expression, AutoOptions options) {
  return std::make_unique<AutoSearch>(expression, std::move(options));
}

}  // namespace pn::tune
