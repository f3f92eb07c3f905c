#include "tune/search/screen.h"

#include <algorithm>

namespace pn::tune {
namespace {

constexpr double kKeepBest = 0.55;      // How often a knob that matters stays at its best value.
constexpr double kLeastSurvival = 0.6;  // A trial takes on suspects until its chance of passing falls to this.
constexpr double kConvicted = 0.9;
constexpr double kGainWorthMoreTrials = 0.005;
constexpr size_t kProbeEvery = 16;

}  // namespace

Screen::Screen(const Expression& expression, Point centre, uint64_t seed)
    : expression_(expression), centre_(std::move(centre)), random_(seed), suspects_(expression), optimum_(centre_) {
  double settings = 0;
  double widest = 0;
  for (const Term& term : expression.terms()) {
    settings += static_cast<double>(term.values.size() - 1);
    widest = std::max(widest, static_cast<double>(term.values.size()));
  }
  needed_ = std::max(16 + 8 * std::sqrt(settings), 4 * widest);
  suspects_.passed(centre_);
  asked_.insert(centre_);
}

void Screen::tell(const Point& point, std::optional<double> ms) {
  asked_.insert(point);
  if (ms) {
    suspects_.passed(point);
    observations_.push_back({point, std::log(*ms)});
  } else {
    suspects_.failed(point);
    failed_.insert(point);
  }
}

std::optional<Point> Screen::ask(const Allowance& left) {
  suspects_.weigh();
  if (observations_.size() >= fitted_ + 1 + fitted_ / 16) refit();
  const bool closing = left.trials <= 2 || is_finished(left);
  if (closing && observations_.size() > fitted_) refit();

  std::optional<Point> point;
  if (closing || asked_.size() >= last_probe_ + kProbeEvery) {
    last_probe_ = asked_.size();
    point = untried_optimum();
  }
  for (int attempt = 0; !point && attempt < 200 && !is_finished(left); ++attempt) {
    if (Point drawn = draw(); !asked_.contains(drawn)) point = std::move(drawn);
  }
  if (point) asked_.insert(*point);
  return point;
}

bool Screen::is_finished(const Allowance& left) const {
  const auto passed = static_cast<double>(observations_.size());
  if (static_cast<double>(asked_.size()) >= 5 * needed_) return true;
  // A user who gave a budget expects it to be spent while there is anything to learn.
  const bool has_budget = std::isfinite(left.trials) || std::isfinite(left.seconds);
  return passed >= (has_budget ? 3 : 1) * needed_ && passed >= static_cast<double>(last_gain_) + needed_ / 3;
}

double Screen::remaining() const { return std::max(1.3 * needed_ - static_cast<double>(observations_.size()), 1.0); }

void Screen::refit() {
  model_ = Effects::fit(expression_, centre_, observations_);
  fitted_ = observations_.size();
  Point optimum = find_optimum();
  if (model_.predict(optimum) < model_.predict(optimum_) - kGainWorthMoreTrials) last_gain_ = fitted_;
  optimum_ = std::move(optimum);
}

std::vector<size_t> Screen::cleared_values(size_t term) const {
  std::vector<size_t> values;
  for (size_t value = 0; value < expression_.terms()[term].values.size(); ++value) {
    if (suspects_.cleared({term, value})) values.push_back(value);
  }
  return values;
}

Point Screen::descend(Point point) const {
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t term = 0; term < point.size(); ++term) {
      if (!model_.involves(term)) continue;
      const size_t before = point[term];
      size_t best = point[term] = centre_[term];
      double least = model_.predict(point);
      for (const size_t value : cleared_values(term)) {
        point[term] = value;
        if (const double predicted = model_.predict(point); predicted < least - 1e-9)
          std::tie(best, least) = std::pair(value, predicted);
      }
      point[term] = best;
      moved = moved || best != before;
    }
  }
  return point;
}

Point Screen::find_optimum() {
  Point best = descend(centre_);
  // A pair's gain is out of reach of single steps, so each pair gets a start of its own.
  for (int pass = 0; pass < 2; ++pass) {
    for (const Effect& effect : model_.effects) {
      if (!effect.is_pair() || effect.applies(best) == (effect.log_ratio < 0)) continue;
      Point start = best;
      for (const Literal& literal : {effect.first, effect.second}) {
        const std::vector<size_t> values = cleared_values(literal.term);
        start[literal.term] = effect.log_ratio < 0 ? literal.value : values[below(values.size())];
      }
      if (Point end = descend(std::move(start)); model_.predict(end) < model_.predict(best)) best = std::move(end);
    }
  }
  return best;
}

std::optional<Point> Screen::untried_optimum() {
  // Settings that pass alone may fail together. Give up the cheapest of them, then the next cheapest.
  const auto cheaper = [&](const Point& a, const Point& b) { return model_.predict(a) > model_.predict(b); };
  std::vector<Point> frontier = {optimum_};
  std::set<Point> seen;
  while (!frontier.empty() && seen.size() < 24) {
    std::ranges::pop_heap(frontier, cheaper);
    const Point point = std::move(frontier.back());
    frontier.pop_back();
    if (!asked_.contains(point)) return point;
    if (!failed_.contains(point)) break;
    if (!seen.insert(point).second) continue;
    for (size_t term = 0; term < point.size(); ++term) {
      if (point[term] == centre_[term]) continue;
      frontier.push_back(point);
      frontier.back()[term] = centre_[term];
      std::ranges::push_heap(frontier, cheaper);
    }
  }
  return std::nullopt;
}

Point Screen::draw() {
  Point point = optimum_;
  for (size_t term = 0; term < point.size(); ++term) {
    if (model_.involves(term) && chance(kKeepBest)) continue;
    const std::vector<size_t> values = cleared_values(term);
    point[term] = values[below(values.size())];
  }
  // Clear losers are dropped: their size would drown the small effects that are left to find.
  for (const Effect& effect : model_.effects) {
    const bool loser = !effect.is_pair() && effect.log_ratio > 0.15 + 3 * effect.error;
    if (loser && effect.applies(point) && chance(0.8)) point[effect.first.term] = optimum_[effect.first.term];
  }
  add_suspects(point);
  return point;
}

void Screen::add_suspects(Point& point) {
  std::vector<Literal> open;
  for (size_t term = 0; term < point.size(); ++term) {
    for (size_t value = 0; value < expression_.terms()[term].values.size(); ++value) {
      const double risk = suspects_.risk({term, value});
      if (risk > 0 && risk < kConvicted) open.push_back({term, value});
    }
  }
  std::vector<bool> taken(point.size());
  double survival = 1;
  for (size_t left = open.size(); left > 0; --left) {
    std::swap(open[below(left)], open[left - 1]);
    const Literal& literal = open[left - 1];
    const double after = survival * (1 - suspects_.risk(literal));
    if (taken[literal.term] || (after < kLeastSurvival && survival < 1) || chance(0.3)) continue;
    taken[literal.term] = true;
    point[literal.term] = literal.value;
    survival = after;
  }
}

std::vector<Point> Screen::best(size_t count) const {
  // Of points that the model cannot tell apart, the one with the fewest changes is the safest.
  std::vector<std::pair<double, const Point*>> ranked;
  for (const Observation& observation : observations_) {
    double score = model_.predict(observation.point);
    for (size_t term = 0; term < centre_.size(); ++term) score += 1e-4 * (observation.point[term] != centre_[term]);
    ranked.emplace_back(score, &observation.point);
  }
  std::ranges::sort(ranked);
  std::vector<Point> points;
  for (size_t i = 0; i < std::min(count, ranked.size()) && !model_.effects.empty(); ++i)
    points.push_back(*ranked[i].second);
  return points;
}

}  // namespace pn::tune
