// Screens many knobs at once: each trial sets most of them at random, a model of the effects picks out the few that
// matter, and later trials lean towards its optimum.
#pragma once

#include <random>
#include <set>

#include "tune/search/search.h"
#include "tune/search/suspects.h"

namespace pn::tune {

class Screen {
 public:
  /// Effects are measured from `centre`, which must pass.
  Screen(const Expression& expression, Point centre, uint64_t seed);

  /// Nothing when it has learnt what it can from the results so far.
  std::optional<Point> ask(const Allowance& left);
  /// Takes any trial's result, asked for or not. A failure has no time.
  void tell(const Point& point, std::optional<double> ms);

  /// The points that passed, which the model expects to be fastest. It pools all trials, so noise hardly sways it.
  [[nodiscard]] std::vector<Point> best(size_t count) const;
  [[nodiscard]] double remaining() const;

 private:
  void refit();
  [[nodiscard]] std::vector<size_t> cleared_values(size_t term) const;
  Point descend(Point point) const;
  Point find_optimum();
  std::optional<Point> untried_optimum();
  Point draw();
  void add_suspects(Point& point);
  [[nodiscard]] bool is_finished(const Allowance& left) const;
  size_t below(size_t count) { return random_() % count; }
  bool chance(double probability) { return static_cast<double>(random_() >> 11) * 0x1p-53 < probability; }

  const Expression& expression_;
  Point centre_;
  std::mt19937_64 random_;
  double needed_ = 0;  // Passing trials, before the model is trusted.

  std::set<Point> asked_, failed_;
  std::vector<Observation> observations_;
  Suspects suspects_;
  Effects model_;
  Point optimum_;
  size_t fitted_ = 0;      // Observations at the last fit.
  size_t last_gain_ = 0;   // Observations when the optimum last moved by much.
  size_t last_probe_ = 0;  // Points asked when the optimum was last proposed.
};

}  // namespace pn::tune
