#include "tune/search/descent.h"

#include <algorithm>
#include <utility>

namespace pn::tune {
namespace {

constexpr size_t kSitesAhead = 48;  // Each costs about one kernel.
constexpr size_t kRoutesAhead = 3;  // Each may cost a whole model's kernels.
constexpr int kMostRepairs = 4;
constexpr double kNearMiss = 1.06;
constexpr double kLeastGain = 2e-4;

bool is_site_setting(const Setting& setting) { return setting.option.find('@') != std::string::npos; }

bool is_gain(const Measurement& result) {
  return result.passed() && result.anchor_ms > 0 &&
         std::log(result.ms / result.anchor_ms) < -std::max(1.5 * result.error, kLeastGain);
}

}  // namespace

Descent::Descent(const Trial& start, bool is_default)
    : steps_{{start.route.expanded(), is_default ? -1 : start.index, start.result.ms}} {}

bool Descent::offer(Route changes) {
  if (tried_.contains(changes) || route().with(changes) == route()) return false;
  if (std::ranges::find(queue_, changes, &Move::changes) != queue_.end()) return false;
  queue_.push_back({std::move(changes)});
  return true;
}

void Descent::offer_whole(Route route) { queue_.push_back({std::move(route), true}); }

bool Descent::drop_unprepared() {
  return std::erase_if(queue_, [](const Move& move) { return !move.prefetched; }) > 0;
}

bool Descent::is_stalled() const {
  return queue_.size() <= kSitesAhead / 2 &&
         std::ranges::all_of(queue_, [&](const Move& move) { return is_unready(move); });
}

std::optional<Proposal> Descent::ask() {
  while (!queue_.empty()) {
    const auto ready = std::ranges::find_if(queue_, [&](const Move& move) { return !is_unready(move); });
    if (ready != queue_.end() && ready->prefetched) std::rotate(queue_.begin(), ready, ready + 1);
    std::vector<CompactRoute> upcoming = look_ahead();
    Move move = std::move(queue_.front());
    queue_.pop_front();
    const Route next = applied(move);
    CompactRoute key = next;
    const int64_t anchor = base_of(move).trial;
    move.base.reset();
    if (applied(move) == route() || flying_.contains(key)) continue;
    if (!move.whole) tried_.insert(move.changes);
    flying_.emplace(key, std::move(move));
    return Proposal{std::move(key), anchor, true, Check::Quick, std::move(upcoming)};
  }
  return std::nullopt;
}

std::vector<CompactRoute> Descent::look_ahead() {
  size_t count = 0;
  for (size_t large = 0; count < std::min(kSitesAhead, queue_.size()) && large < kRoutesAhead; ++count) {
    large += queue_[count].whole || !std::ranges::all_of(queue_[count].changes.settings(), is_site_setting) ? 1 : 0;
  }
  // The next ones compile while half of these are still to be timed.
  const auto is_at_hand = [&](const Move& move) { return move.prefetched && !is_unready(move); };
  if (queue_.front().prefetched &&
      std::cmp_greater(std::count_if(queue_.begin(), queue_.begin() + count, is_at_hand), count / 2))
    return {};
  std::vector<CompactRoute> routes;
  for (size_t i = 0; i < count; ++i) {
    if (std::exchange(queue_[i].prefetched, true)) continue;
    if (keeps_prefetched_ && !queue_[i].whole) queue_[i].base = steps_.size() - 1;
    queue_[i].hash = std::hash<CompactRoute>()(routes.emplace_back(applied(queue_[i])));
  }
  if (count == 1) routes.clear();
  return routes;
}

void Descent::tell(const Trial& trial) {
  if (trial.index > newest_trial_ && trial.result.status != Status::Crashed) {
    newest_trial_ = trial.index;
    unready_ = trial.result.unready;
  }
  if (auto flight = flying_.extract(trial.route)) judge(trial, std::move(flight.mapped()));
}

void Descent::judge(const Trial& trial, Move move) {
  const Measurement& result = trial.result;
  if (result.status == Status::Crashed) return repair(trial, move);
  const std::vector<Setting>& changes = move.changes.settings();
  if (!move.whole && changes.size() == 1 && !is_site_setting(changes.front()) && result.passed() &&
      result.anchor_ms > 0) {
    knob_ratios_[move.changes] = result.ms / result.anchor_ms;
  }
  const Route tried = trial.route.expanded();
  if (std::ranges::find(steps_, tried, &Step::route) != steps_.end()) return;
  const bool beside_incumbent = trial.anchor == steps_.back().trial && result.anchor_ms > 0;
  // A move that was timed on an earlier route is better added to the gains since then than put in their place.
  const bool clearly_ahead = (move.whole || !keeps_prefetched_) && result.passed() &&
                             result.ms * std::exp(0.02 + 2 * result.error) < steps_.back().ms;
  if (beside_incumbent ? is_gain(result) : clearly_ahead) {
    steps_.push_back({tried, trial.index, result.ms, result.check == Check::Full, move.whole ? Route() : move.changes});
    ++gains_;
  } else if (is_gain(result) && !move.whole && applied(move) != tried) {
    // The incumbent moved on while this was in flight.
    queue_.push_front(std::move(move));
  }
}

// A change can make a site's override illegal. The build names the override, and is tried without it. The others are
// kept, since the change would lose without their gains, until the last repair drops all of that kind.
void Descent::repair(const Trial& trial, const Move& move) {
  if (move.repairs == kMostRepairs) return;
  const Route failed = trial.route.expanded();
  for (const Setting& named : failed.settings()) {
    if (!is_site_setting(named) || trial.result.message.find(named.option + " ") == std::string::npos) continue;
    if (!move.whole && move.changes.find(named.option)) return;
    const std::string kind = named.option.substr(0, named.option.find('@') + 1);
    Route mended;
    for (const auto& [option, value] : failed.settings()) {
      if (move.repairs + 1 == kMostRepairs ? !option.starts_with(kind) : option != named.option)
        mended.set(option, value);
    }
    // Its kernels compile while others are timed.
    queue_.insert(queue_.begin() + std::min(queue_.size(), kSitesAhead), {std::move(mended), true, move.repairs + 1});
    return;
  }
}

void Descent::recall(const Trial& trial, const CompactRoute& anchor) {
  const Route before = anchor.expanded();
  const Route after = trial.route.expanded();
  Route changes;
  for (const auto& [option, value] : after.settings()) {
    const std::string* old = before.find(option);
    if (!old || *old != value) changes.set(option, value);
  }
  tried_.insert(changes);
  judge(trial, {after, true, kMostRepairs});
}

void Descent::reconsider(const Trial& trial) {
  const size_t judged = std::ranges::find(steps_, trial.route.expanded(), &Step::route) - steps_.begin();
  if (judged == steps_.size()) return;
  steps_[judged].sound = trial.result.passed();
  if (trial.result.passed() || steps_.size() == 1) return;
  for (Move& move : queue_) move.base.reset();
  if (judged == 0) {
    steps_.erase(steps_.begin());
    return;
  }
  // The move to blame lies after the last sound step. Going halfway back finds it in a few full checks.
  size_t sound = judged - 1;
  while (sound > 0 && !steps_[sound].sound) --sound;
  const size_t kept = (sound + judged) / 2 + 1;
  while (steps_.size() > kept) {
    const bool is_culprit = steps_.size() == judged + 1 && judged == sound + 1;
    if (!is_culprit && !steps_.back().changes.settings().empty())
      queue_.push_front({steps_.back().changes, false, 0, true});
    steps_.pop_back();
  }
}

std::vector<CompactRoute> Descent::history() const {
  std::vector<CompactRoute> routes(steps_.size());
  std::ranges::transform(steps_, routes.begin(), [](const Step& step) { return CompactRoute(step.route); });
  return routes;
}

std::vector<Route> Descent::near_misses(size_t count) const {
  std::vector<std::pair<double, CompactRoute>> ranked;
  for (const auto& [change, ratio] : knob_ratios_) {
    // A ratio of exactly 1 is a knob that changed nothing.
    if (ratio != 1 && ratio < kNearMiss && route().with(change.expanded()) != route())
      ranked.emplace_back(ratio, change);
  }
  std::ranges::sort(ranked);
  std::vector<Route> moves(std::min(count, ranked.size()));
  for (size_t i = 0; i < moves.size(); ++i) moves[i] = ranked[i].second.expanded();
  return moves;
}

}  // namespace pn::tune
