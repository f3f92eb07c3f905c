#include "onnx/conditions.h"

#include <algorithm>

namespace pn::importer {
namespace {

/// How far to either side of a promising value the search looks.
constexpr int64_t kSearchReach = 256;

int64_t excess_at(const Condition& condition, SymbolValues values) {
  return condition.left.at(values) - condition.right.at(values);
}

/// Meets the conditions in their order, and never breaks one that it has met.
class PointSearch {
 public:
  PointSearch(const std::vector<const Condition*>& conditions, std::vector<int64_t>& values, int32_t first_movable)
      : conditions_(conditions), values_(values), first_movable_(first_movable) {}

  const Condition* run() {
    for (const Condition* condition : conditions_) {
      ++active_;
      if (!condition->holds_at(values_) && !meet(*condition)) return condition;
    }
    return nullptr;
  }

 private:
  [[nodiscard]] bool all_hold() const {
    for (size_t i = active_; i-- > 0;) {
      if (!conditions_[i]->holds_at(values_)) return false;
    }
    return true;
  }

  bool meet(const Condition& condition) {
    std::vector<Symbol> symbols = symbols_in(condition);
    std::erase_if(symbols, [&](const Symbol& symbol) { return symbol.index < first_movable_; });
    std::ranges::reverse(symbols);
    const auto move_one = [&] {
      return std::ranges::any_of(symbols, [&](const Symbol& symbol) { return move(symbol, condition); });
    };
    if (move_one()) return true;
    // Several symbols are off at once: two sides that must both be even, say, or the factors of a fixed product.
    const std::vector<int64_t> start = values_;
    for (int64_t shift = 1; symbols.size() > 1 && shift <= kSearchReach; ++shift) {
      for (const int64_t way : {1, -1}) {
        for (const Symbol& symbol : symbols) {
          values_[symbol.index] = std::clamp(start[symbol.index] + way * shift, symbol.low, symbol.high);
        }
        if (all_hold() || (shift <= 32 && move_one())) return true;
      }
    }
    for (const int64_t common : {1, 2, 0}) {
      for (const Symbol& symbol : symbols) values_[symbol.index] = std::clamp(common, symbol.low, symbol.high);
      if (move_one()) return true;
    }
    for (const Symbol& symbol : symbols) values_[symbol.index] = symbol.high;
    if (move_one()) return true;
    values_ = start;
    return false;
  }

  /// Looks around the present value, and around the one at which the two sides of the condition cross.
  bool move(const Symbol& symbol, const Condition& condition) {
    int64_t& value = values_[symbol.index];
    const int64_t start = value;
    const auto is_above_at = [&](int64_t at) {
      value = at;
      return excess_at(condition, values_) > 0;
    };
    int64_t low = symbol.low;
    int64_t high = symbol.high;
    const bool starts_above = is_above_at(low);
    const bool crosses = is_above_at(high) != starts_above;
    while (crosses && high - low > 1) {
      const int64_t middle = low + (high - low) / 2;
      (is_above_at(middle) == starts_above ? low : high) = middle;
    }
    for (const int64_t centre : {start, low, high}) {
      for (int64_t distance = 0; distance <= kSearchReach; ++distance) {
        for (const int64_t way : {1, -1}) {
          value = centre + way * distance;
          if (value >= symbol.low && value <= symbol.high && all_hold()) return true;
        }
      }
    }
    value = start;
    return false;
  }

  const std::vector<const Condition*>& conditions_;
  std::vector<int64_t>& values_;
  int32_t first_movable_;
  size_t active_ = 0;
};

}  // namespace

std::vector<Symbol> symbols_in(const Condition& condition) {
  std::vector<Symbol> symbols;
  std::ranges::set_union(condition.left.symbols(), condition.right.symbols(), std::back_inserter(symbols), {},
                         &Symbol::index, &Symbol::index);
  return symbols;
}

const Condition* satisfy(const std::vector<Condition>& conditions, std::vector<int64_t>& values,
                         int32_t first_movable) {
  std::vector<const Condition*> ordered;
  ordered.reserve(conditions.size());
  for (const Condition& condition : conditions) ordered.push_back(&condition);
  // One with few symbols leaves the least choice.
  std::ranges::stable_sort(ordered, {}, [](const Condition* condition) { return symbols_in(*condition).size(); });
  return PointSearch(ordered, values, first_movable).run();
}

}  // namespace pn::importer
