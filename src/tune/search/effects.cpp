#include "tune/search/effects.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

namespace pn::tune {
namespace {

constexpr size_t kMostEffects = 64;
constexpr size_t kShortlist = 8;
constexpr int kPatience = 5;          // Steps past the best model, since several effects may only show together.
constexpr double kLeastNoise = 5e-4;  // Keeps noise-free times from being fitted to the last digit.

/// An effect, with the observations that it applies to as bits.
struct Column {
  Effect effect;
  std::vector<uint64_t> rows;
  double sum = 0;  // Of their log times.
};

struct Solution {
  std::vector<Column> columns;
  double constant = 0;
  double squares = 0;  // Of the residuals.
  double cost = INFINITY;
};

double overlap(const Column& a, const Column& b) {
  int count = 0;
  for (size_t word = 0; word < a.rows.size(); ++word) count += std::popcount(a.rows[word] & b.rows[word]);
  return count;
}

/// The sweep operator: leaves minus the inverse in the first `count` rows and columns, the coefficients beside it, and
/// the residual squares in the corner. False if a column repeats others.
bool sweep_matrix(std::vector<double>& matrix, size_t count) {
  const size_t side = count + 1;
  for (size_t k = 0; k < count; ++k) {
    double* pivot_row = &matrix[k * side];
    const double pivot = pivot_row[k];
    if (pivot < 1e-6) return false;
    for (size_t i = 0; i < side; ++i) {
      if (i == k) continue;
      double* row = &matrix[i * side];
      const double factor = row[k] / pivot;
      for (size_t j = 0; j < side; ++j) row[j] -= factor * pivot_row[j];
      row[k] = factor;
    }
    for (size_t j = 0; j < side; ++j) pivot_row[j] /= pivot;
    pivot_row[k] = -1 / pivot;
  }
  return true;
}

class StepwiseFit {
 public:
  StepwiseFit(const Expression& expression, const Point& centre, const std::vector<Observation>& observations)
      : centre_(centre), observations_(observations), count_(static_cast<double>(observations.size())) {
    for (size_t term = 0; term < centre.size(); ++term) {
      first_literal_.push_back(literals_.size());
      for (size_t value = 0; value < expression.terms()[term].values.size(); ++value)
        literals_.push_back({term, value});
    }
    for (const Observation& observation : observations) {
      sum_ += observation.log_ms;
      squares_ += observation.log_ms * observation.log_ms;
    }
  }

  [[nodiscard]] Effects run() const {
    Solution best = solve({});
    for (int pass = 0; pass < 3; ++pass) {
      Solution next = prune(grow(best));
      if (next.cost > best.cost - 1e-6) break;
      best = std::move(next);
    }
    Effects result{.noise = deviation(best)};
    for (const Column& column : best.columns) result.effects.push_back(column.effect);
    return result;
  }

 private:
  [[nodiscard]] double deviation(const Solution& solution) const {
    return std::sqrt(solution.squares / std::max(count_ - 1 - static_cast<double>(solution.columns.size()), 1.0));
  }

  [[nodiscard]] Column column_of(const Effect& effect) const {
    Column column{effect, std::vector<uint64_t>((observations_.size() + 63) / 64)};
    for (size_t row = 0; row < observations_.size(); ++row) {
      if (!effect.applies(observations_[row].point)) continue;
      column.rows[row / 64] |= uint64_t{1} << (row % 64);
      column.sum += observations_[row].log_ms;
    }
    return column;
  }

  /// Twice the nats that it takes to name these effects: dear for a new knob, cheap for a known knob's other values.
  [[nodiscard]] double penalty(const std::vector<Column>& columns) const {
    std::set<size_t> terms;
    double pairs = 0;
    for (const Column& column : columns) {
      terms.insert({column.effect.first.term, column.effect.second.term});
      pairs += column.effect.is_pair();
    }
    const auto knobs = static_cast<double>(terms.size());
    const auto size = static_cast<double>(columns.size());
    return knobs * 2 * std::log(1 + static_cast<double>(centre_.size()) / 4) + size * 4 +
           pairs * 2 * std::log(1 + 2 * knobs) + 2 * size * (size + 1) / std::max(count_ - size - 2, 0.1);
  }

  [[nodiscard]] Solution solve(std::vector<Column> columns) const {
    const size_t last = columns.size() + 1;  // Row 0 is the constant, and this one the log times.
    std::vector<double> matrix((last + 1) * (last + 1));
    const auto at = [&](size_t i, size_t j) -> double& { return matrix[i * (last + 1) + j]; };
    at(0, 0) = count_;
    at(0, last) = at(last, 0) = sum_;
    at(last, last) = squares_;
    for (size_t i = 1; i < last; ++i) {
      for (size_t j = 1; j <= i; ++j) at(i, j) = at(j, i) = overlap(columns[i - 1], columns[j - 1]);
      at(0, i) = at(i, 0) = at(i, i);
      at(i, last) = at(last, i) = columns[i - 1].sum;
    }
    if (!sweep_matrix(matrix, last)) return {};
    Solution solution{std::move(columns), at(0, last), std::max(at(last, last), count_ * kLeastNoise * kLeastNoise)};
    solution.cost = count_ * std::log(solution.squares) + penalty(solution.columns);
    for (size_t i = 1; i < last; ++i) {
      solution.columns[i - 1].effect.log_ratio = at(i, last);
      solution.columns[i - 1].effect.error = deviation(solution) * std::sqrt(-at(i, i));
    }
    return solution;
  }

  /// Scores each literal by how well it splits the residuals of the observations that hold `given` (null: all).
  void score_splits(const std::vector<double>& residuals, const Literal* given,
                    std::vector<std::pair<double, Effect>>& scored) const {
    std::vector<double> sums(literals_.size());
    std::vector<double> counts(literals_.size());
    double total = 0;
    double rows = 0;
    for (size_t row = 0; row < observations_.size(); ++row) {
      const Point& point = observations_[row].point;
      if (given && point[given->term] != given->value) continue;
      total += residuals[row];
      ++rows;
      for (size_t term = 0; term < point.size(); ++term) {
        sums[first_literal_[term] + point[term]] += residuals[row];
        ++counts[first_literal_[term] + point[term]];
      }
    }
    for (size_t i = 0; i < literals_.size(); ++i) {
      const Literal& literal = literals_[i];
      if (counts[i] == 0 || counts[i] == rows || (given && given->term == literal.term)) continue;
      // Alone, the centre's value stands for all the others at once, and only they are offered.
      if (!given && literal.value == centre_[literal.term]) continue;
      const double excess = sums[i] - counts[i] * total / rows;
      scored.emplace_back(excess * excess / (counts[i] * (1 - counts[i] / rows)),
                          Effect{given ? *given : literal, literal});
    }
  }

  [[nodiscard]] std::vector<Effect> shortlist(const Solution& solution) const {
    std::vector<double> residuals(observations_.size());
    std::set<Literal> known;
    std::vector<bool> active(centre_.size());
    for (size_t row = 0; row < residuals.size(); ++row) residuals[row] = observations_[row].log_ms - solution.constant;
    for (const Column& column : solution.columns) {
      const Effect& effect = column.effect;
      known.insert({effect.first, effect.second});
      active[effect.first.term] = active[effect.second.term] = true;
      for (size_t row = 0; row < residuals.size(); ++row) {
        if (effect.applies(observations_[row].point)) residuals[row] -= effect.log_ratio;
      }
    }
    std::vector<std::pair<double, Effect>> scored;
    score_splits(residuals, nullptr, scored);
    for (const Literal& literal : known) score_splits(residuals, &literal, scored);
    const double variance = solution.squares / count_;
    for (auto& [score, effect] : scored)
      score = score / variance - 6 * effect.is_pair() - 7 * !active[effect.second.term];
    const size_t kept = std::min(scored.size(), kShortlist);
    std::ranges::partial_sort(scored, scored.begin() + kept, std::greater(), &std::pair<double, Effect>::first);
    std::vector<Effect> effects(kept);
    for (size_t i = 0; i < kept; ++i) effects[i] = scored[i].second;
    return effects;
  }

  [[nodiscard]] Solution grow(Solution best) const {
    Solution current = best;
    for (int idle = 0; idle < kPatience && current.columns.size() < std::min(observations_.size() / 2, kMostEffects);) {
      Solution next;
      for (const Effect& effect : shortlist(current)) {
        std::vector<Column> columns = current.columns;
        columns.push_back(column_of(effect));
        if (Solution tried = solve(std::move(columns)); tried.cost < next.cost) next = std::move(tried);
      }
      if (std::isinf(next.cost)) break;
      current = std::move(next);
      idle = current.cost < best.cost ? 0 : idle + 1;
      if (idle == 0) best = current;
    }
    return best;
  }

  [[nodiscard]] Solution prune(Solution best) const {
    for (size_t i = best.columns.size(); i-- > 0;) {
      const Effect& effect = best.columns[i].effect;
      if (std::abs(effect.log_ratio) > 8 * effect.error) continue;
      std::vector<Column> columns = best.columns;
      columns.erase(columns.begin() + i);
      if (Solution tried = solve(std::move(columns)); tried.cost < best.cost) best = std::move(tried);
    }
    return best;
  }

  const Point& centre_;
  const std::vector<Observation>& observations_;
  double count_;
  double sum_ = 0;
  double squares_ = 0;
  std::vector<Literal> literals_;
  std::vector<size_t> first_literal_;  // By term.
};

}  // namespace

Effects Effects::fit(const Expression& expression, const Point& centre, const std::vector<Observation>& observations) {
  return observations.size() < 4 ? Effects{} : StepwiseFit(expression, centre, observations).run();
}

double Effects::predict(const Point& point) const {
  double log_ratio = 0;
  for (const Effect& effect : effects) log_ratio += effect.applies(point) ? effect.log_ratio : 0;
  return log_ratio;
}

bool Effects::involves(size_t term) const {
  return std::ranges::any_of(effects,
                             [&](const Effect& one) { return one.first.term == term || one.second.term == term; });
}

}  // namespace pn::tune
