// Improves one route by moves, each timed beside the incumbent. That resolves gains far below the drift of a machine.
#pragma once

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "tune/search/search.h"

namespace pn::tune {

class Descent {
 public:
  /// Starts from `start`, which passed. It is timed as the default route if `is_default` is set.
  Descent(const Trial& start, bool is_default);

  /// Queues settings to apply to whatever the incumbent is by then, unless they are queued already or have been
  /// tried since forget(). Says whether it did.
  bool offer(Route changes);
  /// Queues a whole route.
  void offer_whole(Route route);
  /// Drops the queued moves, except those whose kernels are already compiled. True if it dropped any.
  bool drop_unprepared();
  /// From now on, a prefetched move is first tried on the route that it was prefetched for, beside that route. Where
  /// gains are frequent, that saves building most moves twice.
  void keep_prefetched_routes() { keeps_prefetched_ = true; }
  /// Lets every move be offered again.
  void forget() { tried_.clear(); }

  /// Whether the few moves that are left all wait for their kernels.
  [[nodiscard]] bool is_stalled() const;

  /// In the order of the queue, but for moves whose kernels are still compiling, which others overtake.
  std::optional<Proposal> ask();
  void tell(const Trial& trial);
  /// Replays a trial of an interrupted sweep. `anchor` is the route that it was timed beside.
  void recall(const Trial& trial, const CompactRoute& anchor);
  void reconsider(const Trial& trial);

  [[nodiscard]] const Route& route() const { return steps_.back().route; }
  /// The routes that have been the incumbent, in order.
  [[nodiscard]] std::vector<CompactRoute> history() const;
  [[nodiscard]] size_t gains() const { return gains_; }
  /// The changes of one model-wide knob that lost by least.
  [[nodiscard]] std::vector<Route> near_misses(size_t count) const;

 private:
  struct Move {
    Route changes;
    bool whole = false;
    int repairs = 0;
    bool prefetched = false;
    size_t hash = 0;             // Of the route that was prefetched.
    std::optional<size_t> base;  // The step that it applies to, if not the last.
  };
  struct Step {
    Route route;
    int64_t trial = -1;
    double ms = 0;
    bool sound = false;  // It has passed the full check.
    Route changes;       // The move that led to it. Empty for a whole route.
  };

  [[nodiscard]] const Step& base_of(const Move& move) const { return steps_[move.base.value_or(steps_.size() - 1)]; }
  [[nodiscard]] Route applied(const Move& move) const {
    return move.whole ? move.changes : base_of(move).route.with(move.changes);
  }
  [[nodiscard]] bool is_unready(const Move& move) const { return std::ranges::count(unready_, move.hash) > 0; }
  std::vector<CompactRoute> look_ahead();
  void judge(const Trial& trial, Move move);
  void repair(const Trial& trial, const Move& move);

  std::vector<Step> steps_;
  std::deque<Move> queue_;
  std::unordered_map<CompactRoute, Move> flying_;
  std::unordered_set<CompactRoute> tried_;
  std::map<CompactRoute, double> knob_ratios_;  // By the move's text.
  std::vector<size_t> unready_;                 // As of the newest trial.
  int64_t newest_trial_ = -1;
  size_t gains_ = 0;
  bool keeps_prefetched_ = false;
};

}  // namespace pn::tune
