#include "onnx/accepted_values.h"

#include <algorithm>

namespace pn::importer {
namespace {

/// Of a wider range only this many values are tried at each end, and the pattern there is taken to go on. That is safe:
/// a condition stays in the graph unless it is proved.
constexpr int64_t kTriedAtEachEnd = 4096;
constexpr int64_t kLongestPeriod = 1024;

class ValueTrials {
 public:
  ValueTrials(const std::vector<Condition>& conditions, const Symbol& symbol, std::vector<int64_t> point)
      : conditions_(conditions), symbol_(symbol), point_(std::move(point)) {}

  bool accepts(int64_t value) {
    point_[symbol_.index] = value;
    return value >= symbol_.low && value <= symbol_.high &&
           std::ranges::all_of(conditions_, [&](const Condition& condition) { return condition.holds_at(point_); });
  }

  /// The first that it accepts within `reach` steps of `from`.
  std::optional<int64_t> first_from(int64_t from, int64_t way, int64_t reach) {
    for (int64_t value = from; reach-- > 0 && value >= symbol_.low && value <= symbol_.high; value += way) {
      if (accepts(value)) return value;
    }
    return std::nullopt;
  }

  /// The accepted value that lies nearest to `end`, given one that is accepted.
  int64_t furthest(int64_t inside, int64_t end) {
    const int64_t inwards = end < inside ? 1 : -1;
    if (const std::optional<int64_t> near = first_from(end, inwards, kTriedAtEachEnd)) return *near;
    while (std::abs(end - inside) > kLongestPeriod) {
      const int64_t middle = inside + (end - inside) / 2;
      const std::optional<int64_t> found = first_from(middle, -inwards, kLongestPeriod);
      (found ? inside : end) = found.value_or(middle);
      if ((end - inside) * inwards > 0) return inside;
    }
    return first_from(end, inwards, kLongestPeriod + 1).value_or(inside);
  }

 private:
  const std::vector<Condition>& conditions_;
  Symbol symbol_;
  std::vector<int64_t> point_;
};

bool has_period(const std::vector<bool>& pattern, int64_t period) {
  return period >= std::ssize(pattern) || std::equal(pattern.begin() + period, pattern.end(), pattern.begin());
}

}  // namespace

bool constrains_alone(const Condition& condition, const Symbol& symbol,
                      const std::vector<std::vector<int64_t>>& points) {
  constexpr int64_t kNeighbours = 64;
  std::vector<std::vector<int64_t>> moved = points;
  const auto all_agree_at = [&](int64_t value) {
    for (std::vector<int64_t>& point : moved) point[symbol.index] = std::clamp(value, symbol.low, symbol.high);
    const auto holding = std::ranges::count_if(moved, [&](const auto& point) { return condition.holds_at(point); });
    return holding == 0 || holding == std::ssize(moved);
  };
  for (const std::vector<int64_t>& point : points) {
    for (int64_t offset = -kNeighbours; offset <= kNeighbours; ++offset) {
      if (!all_agree_at(point[symbol.index] + offset)) return false;
    }
  }
  return all_agree_at(symbol.low) && all_agree_at(symbol.high);
}

Progression accepted_values(const std::vector<Condition>& conditions, const Symbol& symbol, std::vector<int64_t> point,
                            const std::vector<int64_t>& named) {
  const int64_t start = point[symbol.index];
  ValueTrials trials(conditions, symbol, std::move(point));
  const Progression all{trials.furthest(start, symbol.low), trials.furthest(start, symbol.high)};
  std::vector<bool> pattern(std::min(all.last - all.first + 1, kTriedAtEachEnd));
  for (size_t i = 0; i < pattern.size(); ++i) pattern[i] = trials.accepts(all.first + static_cast<int64_t>(i));

  for (int64_t period = 1; period <= std::min(kLongestPeriod, all.last - all.first); ++period) {
    if (!has_period(pattern, period)) continue;
    const int64_t in_period = std::count(pattern.begin(), pattern.begin() + period, true);
    const int64_t first = in_period == 1 ? all.first : round_up(all.first, period);
    if (!pattern[first - all.first]) continue;
    const Progression regular{first, first + (all.last - first) / period * period, period};
    const auto is_dropped = [&](int64_t value) { return !regular.has(value) && trials.accepts(value); };
    if ((in_period > 1 && 2 * in_period > period) || std::ranges::any_of(named, is_dropped)) break;
    return regular;
  }
  return all;
}

}  // namespace pn::importer
