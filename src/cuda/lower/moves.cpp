#include "cuda/lower/moves.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace pn::cuda {
namespace {

/// The deviation of a change in the engine from that of its kernels alone: a part for each kernel that comes or goes,
/// and a share of their time.
constexpr double kDoubtPerKernel = 0.12, kDoubtShare = 0.05;
/// An estimate errs further, and flatters, since the candidates on offer are those that it liked best.
constexpr double kUntimedDoubtShare = 0.08, kUntimedSlowdown = 1.2;
/// Moves of one stretch tend to lose for one reason, so each promises less for every likelier one.
constexpr double kDiscountPerRival = 0.5;
constexpr double kLeastGainShare = 2e-6;  // Of the engine's time.

struct Pick {
  int64_t position = 0;
  const Candidate* candidate = nullptr;
  double microseconds = 0;
  bool is_timed = false;

  [[nodiscard]] int64_t end() const { return position + candidate->units; }
};

/// Candidates that cover some units, back to back.
using Stretch = std::vector<Pick>;
using SitesByOption = std::unordered_map<std::string_view, const Site*>;

double time_of(std::span<const Pick> picks) {
  double sum = 0;
  for (const Pick& pick : picks) sum += pick.microseconds;
  return sum;
}

/// Layers of one shape have the same estimates.
std::string likeness_of(std::span<const Pick> picks) {
  std::string text;
  for (const Pick& pick : picks) text += fmt::format("{} {};", pick.candidate->name, pick.candidate->microseconds);
  return text;
}

class Covers {
 public:
  Covers(const Context& context, const Selection& estimates, const Timings& timings, const SitesByOption& sites)
      : picks_(timings.size()) {
    for (int64_t position = 0; position < std::ssize(picks_); ++position) {
      for (size_t i = 0; const Candidate& candidate : estimates.candidates()[position]) {
        const double time = timings[position][i++];
        const bool is_timed = !std::isnan(time);
        picks_[position].push_back(
            {position, &candidate, is_timed ? time : candidate.microseconds * kUntimedSlowdown, is_timed});
      }
      if (!present_.empty() && position < present_.back().end()) continue;
      const auto site = sites.find(tactic_option(context, context.units.all()[position]));
      present_.push_back(*std::ranges::find_if(picks_[position], [&](const Pick& pick) {
        return site == sites.end() || pick.candidate->name == site->second->chosen;
      }));
    }
  }

  [[nodiscard]] const std::vector<std::vector<Pick>>& picks() const { return picks_; }
  [[nodiscard]] const Stretch& present() const { return present_; }

  /// The part of the present cover that `pick` would disturb.
  [[nodiscard]] std::span<const Pick> under(const Pick& pick) const {
    return {std::ranges::upper_bound(present_, pick.position, {}, &Pick::end),
            std::ranges::lower_bound(present_, pick.end(), {}, &Pick::position)};
  }

  /// The fastest cover of those units that holds `pick`.
  [[nodiscard]] Stretch through(const Pick& pick, std::span<const Pick> replaced) {
    Stretch stretch = fastest(replaced.front().position, pick.position);
    stretch.push_back(pick);
    std::ranges::copy(fastest(pick.end(), replaced.back().end()), std::back_inserter(stretch));
    return stretch;
  }

 private:
  const Stretch& fastest(int64_t first, int64_t end) {
    const auto [known, is_new] = fastest_.try_emplace({first, end});
    Stretch& best = known->second;
    if (!is_new || first == end) return best;
    for (const Pick& pick : picks_[first]) {
      if (pick.end() > end) continue;
      const Stretch& rest = fastest(pick.end(), end);
      if (!best.empty() && pick.microseconds + time_of(rest) >= time_of(best)) continue;
      best = rest;
      best.insert(best.begin(), pick);
    }
    return best;
  }

  std::vector<std::vector<Pick>> picks_;
  Stretch present_;
  std::map<std::pair<int64_t, int64_t>, Stretch> fastest_;
};

double gain_of(std::span<const Pick> replaced, std::span<const Pick> stretch) {
  double doubt = kDoubtShare * time_of(replaced) + kDoubtPerKernel * double(replaced.size() + stretch.size());
  for (const Pick& pick : stretch) doubt += pick.is_timed ? 0 : kUntimedDoubtShare * pick.microseconds;
  return expected_gain(time_of(stretch) - time_of(replaced), doubt);
}

}  // namespace

double expected_gain(double mean, double deviation) {
  const double z = mean / deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return deviation * (density - z * std::erfc(z / std::numbers::sqrt2) / 2);
}

void Moves::add(const Context& context, const Selection& estimates, const Timings& timings) {
  SitesByOption sites;
  for (const Site& site : context.choices.sites()) sites[site.option] = &site;
  Covers covers(context, estimates, timings, sites);
  total_microseconds_ += time_of(covers.present());
  const auto unit_of = [&](const Pick& pick) { return context.units.all()[pick.position]; };
  const auto add_move_to = [&](const Pick& first) {
    const std::span<const Pick> replaced = covers.under(first);
    if (first.candidate == replaced.front().candidate) return;
    const Stretch stretch = covers.through(first, replaced);
    Move move{.expected_gain = gain_of(replaced, stretch)};
    for (const Pick& pick : stretch) {
      if (covers.picks()[pick.position].size() > 1)
        move.changes.set(tactic_option(context, unit_of(pick)), pick.candidate->name);
    }
    std::vector<Move>& alike = by_likeness_[likeness_of(replaced)][likeness_of(stretch)];
    if (std::ranges::count(alike, move.changes, &Move::changes) == 0) alike.push_back(std::move(move));
  };
  for (const std::vector<Pick>& picks : covers.picks()) std::ranges::for_each(picks, add_move_to);
  // When a kernel should let the next one start shows only in the engine.
  for (const Pick& pick : covers.present()) {
    const auto site = sites.find(trigger_option(context, *unit_of(pick).anchor));
    if (site == sites.end()) continue;
    const double doubt = kDoubtPerKernel + kDoubtShare * pick.microseconds;
    for (const auto& [value, loss] : {std::pair("exit", 0.0), std::pair("wait", 0.5), std::pair("start", 1.5)}) {
      if (value == site->second->chosen) continue;
      Move move{.expected_gain = expected_gain(loss * doubt, doubt)};
      move.changes.set(site->first, value);
      by_likeness_["trigger " + likeness_of({&pick, 1})][value].push_back(std::move(move));
    }
  }
}

std::vector<Route> Moves::ranked() const {
  std::vector<Move> all;
  for (const auto& [replaced, by_result] : by_likeness_) {
    std::vector<Move> rivals;
    for (const auto& [result, alike] : by_result) {
      Move together;
      for (const Move& move : alike) {
        together = {together.changes.with(move.changes), together.expected_gain + move.expected_gain};
        // Most of what one repeat could gain, the move of all finds.
        if (alike.size() > 1) rivals.push_back({move.changes, move.expected_gain / double(2 * alike.size())});
      }
      rivals.push_back(std::move(together));
    }
    std::ranges::stable_sort(rivals, std::greater(), &Move::expected_gain);
    for (int rank = 0; Move & move : rivals)
      all.push_back({std::move(move.changes), move.expected_gain / (1 + kDiscountPerRival * rank++)});
  }
  std::ranges::stable_sort(all, std::greater(), &Move::expected_gain);
  std::vector<Route> routes;
  for (Move& move : all) {
    if (move.expected_gain > kLeastGainShare * total_microseconds_) routes.push_back(std::move(move.changes));
  }
  return routes;
}

}  // namespace pn::cuda
