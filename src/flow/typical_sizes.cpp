#include "flow/typical_sizes.h"

#include <algorithm>
#include <cmath>

namespace pn::flow {
namespace {

/// How many conditions fail, and by how much in all.
std::pair<int, double> shortfall(const std::vector<Condition>& conditions, SymbolValues values) {
  std::pair<int, double> total;
  for (const Condition& condition : conditions) {
    if (condition.holds_at(values)) continue;
    ++total.first;
    total.second += std::abs(static_cast<double>(condition.left.at(values) - condition.right.at(values)));
  }
  return total;
}

/// Every small one, then a few in each octave.
std::vector<int64_t> steps_to_try() {
  std::vector<int64_t> steps;
  for (int64_t step = 1; step < kMaxElements; step += step < 128 ? 1 : step / 2)
    steps.insert(steps.end(), {step, -step});
  return steps;
}

}  // namespace

std::optional<std::vector<int64_t>> sizes_that_meet(const std::vector<Condition>& conditions,
                                                    std::vector<int64_t> start) {
  constexpr int kMostMoves = 64;
  std::vector<int64_t> best = std::move(start);
  for (int move = 0; move < kMostMoves; ++move) {
    const auto failing = std::ranges::find_if(conditions, [&](const Condition& one) { return !one.holds_at(best); });
    if (failing == conditions.end()) return best;
    const std::vector<int64_t> before = best;
    std::pair<int, double> least = shortfall(conditions, best);
    for (const Size* side : {&failing->left, &failing->right}) {
      for (const Symbol& symbol : side->symbols()) {
        std::vector<int64_t> tried = before;
        for (const int64_t step : steps_to_try()) {
          tried[symbol.index] = std::clamp(before[symbol.index] + step, symbol.low, symbol.high);
          if (const auto found = shortfall(conditions, tried); found < least)
            std::tie(least, best) = std::tie(found, tried);
        }
      }
    }
    if (best == before) break;
  }
  return std::nullopt;
}

}  // namespace pn::flow
