#include "tune/confirm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tune/statistics.h"

namespace pn::tune {
namespace {

constexpr int kLeastRounds = 3;
constexpr int kUsualRounds = 12;
constexpr int kMostRounds = 24;
constexpr double kGainWorthOvertime = 0.03;
// Of a 95% interval. It is less than 0.025, as losers are dropped and the rounds end on what has been seen.
constexpr double kFinalTail = 0.008;
constexpr double kLeastRealGain = 0.002;

/// Log times by route, then round, for the routes still in the contest.
class Contest {
 public:
  explicit Contest(size_t routes) : entrants_(routes), times_(routes), finalists_(static_cast<double>(routes - 1)) {
    std::iota(entrants_.begin(), entrants_.end(), 0);
  }

  [[nodiscard]] const std::vector<size_t>& entrants() const { return entrants_; }
  [[nodiscard]] int rounds() const { return static_cast<int>(times_.front().size()); }

  /// A finalist that fails now is not to be trusted, and leaves. A round in which the default fails is void.
  void add_round(const std::vector<double>& ms) {
    if (ms.front() <= 0) return;
    for (size_t i = entrants_.size(); i-- > 0;) {
      if (ms[i] > 0) {
        times_[entrants_[i]].push_back(std::log(ms[i]));
      } else {
        entrants_.erase(entrants_.begin() + i);
      }
    }
  }

  [[nodiscard]] size_t fastest() const {
    size_t best = entrants_[1];
    for (const size_t route : entrants_) {
      if (route > best && level(route) < level(best) - 0.7 * difference_error()) best = route;
    }
    return best;
  }

  void drop_losers() {
    const double bound = level(fastest()) + student_limit(0.05, freedom()) * difference_error();
    std::erase_if(entrants_, [&](size_t route) { return route != 0 && level(route) > bound; });
  }

  /// The interval is widened for having picked the fastest of several, and leaves `tail` on each side.
  [[nodiscard]] Gain gain(double tail) const {
    const double difference = level(fastest()) - level(0);
    const double margin = student_limit(tail / finalists_, freedom()) * difference_error();
    Gain gain{-std::expm1(difference), -std::expm1(difference + margin), -std::expm1(difference - margin), rounds()};
    gain.significant = gain.low > 0 && gain.estimate >= kLeastRealGain;
    return gain;
  }

  [[nodiscard]] double level(size_t route) const { return mean(times_[route]); }

 private:
  [[nodiscard]] int freedom() const { return (static_cast<int>(entrants_.size()) - 1) * (rounds() - 1); }

  /// From what is left of the times once each route's level and each round's drift are taken out.
  [[nodiscard]] double difference_error() const {
    double squares = 0;
    for (int round = 0; round < rounds(); ++round) {
      std::vector<double> offsets(entrants_.size());
      std::ranges::transform(entrants_, offsets.begin(),
                             [&](size_t route) { return times_[route][round] - level(route); });
      const double drift = mean(offsets);
      for (const double offset : offsets) squares += (offset - drift) * (offset - drift);
    }
    return std::sqrt(2 * squares / freedom() / rounds()) + 1e-12;
  }

  std::vector<size_t> entrants_;
  std::vector<std::vector<double>> times_;
  double finalists_;
};

}  // namespace

Confirmation confirm(Dispatcher& dispatcher, const std::vector<CompactRoute>& routes, const ConfirmOptions& options) {
  const double start = options.now();
  const double seconds_a_turn =
      std::clamp(0.6 * options.seconds / (kUsualRounds * static_cast<double>(routes.size())), 0.01, 0.15);
  Contest contest(routes.size());
  for (int round = 0, failures = 0; round < kMostRounds && failures < 2 && contest.entrants().size() > 1; ++round) {
    CompareJob job{.objective = options.objective, .round = round, .seconds_a_turn = seconds_a_turn};
    for (const size_t route : contest.entrants()) job.routes.push_back(routes[route]);
    const Reply reply = dispatcher.call(std::move(job));
    const int before = contest.rounds();
    if (const auto* comparison = std::get_if<Comparison>(&reply)) contest.add_round(comparison->ms);
    failures += contest.rounds() == before;
    if (contest.rounds() < kLeastRounds || contest.entrants().size() < 2) continue;
    contest.drop_losers();
    // The bar for stopping early is high, because it is looked at after every round.
    const Gain sure = contest.gain(kFinalTail / 5);
    const double seconds = options.now() - start;
    if (seconds > options.seconds || contest.rounds() >= kUsualRounds) {
      // On a noisy machine a large gain may not be proven yet, and is worth more time than was set aside.
      const bool promising = !contest.gain(kFinalTail / 2).significant && sure.estimate > kGainWorthOvertime;
      if (!promising || seconds > 4 * options.seconds) break;
    }
    if (options.keeps_engines) continue;
    // Builds are dear, so a verdict beyond doubt ends it.
    if ((sure.significant && contest.entrants().size() == 2) || sure.high < kLeastRealGain) break;
    if (sure.significant && (contest.rounds() >= 6 || sure.high - sure.low < kLeastRealGain)) break;
  }
  if (contest.entrants().size() < 2) return {};
  if (contest.rounds() < 2) return {.fastest = contest.entrants()[1]};
  const size_t fastest = contest.fastest();
  return {fastest, contest.gain(kFinalTail), std::exp(contest.level(0)), std::exp(contest.level(fastest))};
}

}  // namespace pn::tune
