#include "engine/points.h"

#include <cmath>
#include <random>
#include <set>

namespace pn::engine {
namespace {

using Direction = Solver::Direction;

/// From the symbol's least value at a `share` of 0 to its greatest at 1.
int64_t value_along(const Symbol& symbol, double share) {
  const auto base = static_cast<double>(std::max<int64_t>(symbol.low, 1));
  const double value = base * std::pow((base + static_cast<double>(symbol.high - symbol.low)) / base, share) - base;
  return std::clamp<int64_t>(symbol.low + std::llround(value), symbol.low, symbol.high);
}

Point on_diagonal(const Solver& range, double share) {
  Point point = range.typical();
  for (const Symbol& symbol : range.open_symbols()) point[symbol.index] = value_along(symbol, share);
  return point;
}

void add_taken(std::vector<Point>& points, const Solver& range, const Point& point, Direction preferred) {
  std::optional<Point> taken = range.nearest_taken(point, preferred);
  if (!taken && preferred != Direction::Any) taken = range.nearest_taken(point);
  if (taken && std::ranges::count(points, *taken) == 0) points.push_back(std::move(*taken));
}

/// Each alone, unless many have the same bounds, as the lengths of a decoder's caches do.
std::vector<std::vector<Symbol>> moving_together(const std::vector<Symbol>& symbols) {
  constexpr size_t kMostApart = 3;
  std::vector<std::vector<Symbol>> groups;
  for (const Symbol& symbol : symbols) {
    std::vector<Symbol> alike = symbols;
    std::erase_if(alike, [&](const Symbol& other) { return other.low != symbol.low || other.high != symbol.high; });
    if (alike.size() <= kMostApart) alike = {symbol};
    if (alike[0] == symbol) groups.push_back(std::move(alike));
  }
  return groups;
}

}  // namespace

std::vector<Point> range_ends(const Solver& range, const Affordable& affordable) {
  constexpr int kSteps = 32;
  std::vector<Point> points;
  add_taken(points, range, on_diagonal(range, 0), Direction::Up);
  if (const Point top = on_diagonal(range, 1); affordable(top)) {
    add_taken(points, range, top, Direction::Down);
    return points;
  }
  for (const std::vector<Symbol>& group : moving_together(range.open_symbols())) {
    Point point;
    for (int step = kSteps; step >= 0 && (point.empty() || !affordable(point)); --step) {
      point = on_diagonal(range, static_cast<double>(step) / kSteps);
      for (const Symbol& symbol : group) point[symbol.index] = symbol.high;
    }
    add_taken(points, range, point, Direction::Down);
  }
  return points;
}

std::vector<Point> spread_points(const Solver& range, int count) {
  std::vector<Point> points;
  for (int i = 0; i < count; ++i) add_taken(points, range, on_diagonal(range, (i + 0.5) / count), Direction::Any);
  return points;
}

std::vector<Point> random_points(const Solver& range, int count) {
  std::mt19937 random(count);
  std::vector<Point> points;
  for (int i = 0; i < count; ++i) {
    Point point = range.typical();
    for (const Symbol& symbol : range.open_symbols()) {
      point[symbol.index] = value_along(symbol, static_cast<double>(random()) / std::mt19937::max());
    }
    add_taken(points, range, point, Direction::Any);
  }
  return points;
}

std::vector<Point> all_points(const Solver& range, int64_t limit) {
  std::vector<Point> points{on_diagonal(range, 0)};
  for (const Symbol& symbol : range.open_symbols()) {
    const int64_t before = std::ssize(points);
    if (symbol.high - symbol.low >= limit / before) return {};
    for (int64_t value = symbol.low + 1; value <= symbol.high; ++value) {
      for (int64_t i = 0; i < before; ++i) points.emplace_back(Point(points[i]))[symbol.index] = value;
    }
  }
  std::erase_if(points, [&](const Point& point) { return !range.solve(range.shapes_at(point)); });
  return points;
}

std::vector<Point> class_edges(const Solver& range, const std::function<int(const Point&)>& class_of) {
  constexpr int kHalvings = 44;
  std::vector<Point> points;
  std::set<int> entered{class_of(on_diagonal(range, 0))};
  // Sizes only grow along a path, and so does the class.
  const auto follow = [&](const std::function<Point(double)>& path) {
    for (double start = 0; class_of(path(start)) != class_of(path(1));) {
      const int present = class_of(path(start));
      double end = 1;
      for (int i = 0; i < kHalvings; ++i) {
        const double middle = (start + end) / 2;
        (class_of(path(middle)) == present ? start : end) = middle;
      }
      if (entered.insert(class_of(path(end))).second) {
        add_taken(points, range, path(start), Direction::Down);
        add_taken(points, range, path(end), Direction::Up);
      }
      start = end;
    }
  };
  follow([&](double share) { return on_diagonal(range, share); });
  // Where classes go by several dimensions, the diagonal misses some.
  for (const Symbol& symbol : range.open_symbols()) {
    for (const double others : {0.0, 1.0}) {
      follow([&](double share) {
        Point point = on_diagonal(range, others);
        point[symbol.index] = value_along(symbol, share);
        return point;
      });
    }
  }
  return points;
}

}  // namespace pn::engine
