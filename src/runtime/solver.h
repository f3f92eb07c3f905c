// Turns the shapes of a run's inputs into the values of a signature's symbols, and checks that the model takes them.
#pragma once

#include "graph/size_table.h"
#include "runtime/engine.h"

namespace pn::engine {

/// The value of each symbol, by its index.
using Point = std::vector<int64_t>;

/// Immutable.
class Solver {
 public:
  /// Keep one from call to call, and solve() allocates nothing.
  struct Solution {
    Point point;  // Measured symbols have their typical values.
    std::vector<int64_t> sizes;
  };
  enum class Direction : uint8_t { Down, Up, Any };

  explicit Solver(Signature signature);

  [[nodiscard]] const Signature& signature() const { return signature_; }
  /// Those of the inputs.
  [[nodiscard]] const std::vector<Symbol>& open_symbols() const { return open_symbols_; }
  [[nodiscard]] const Point& typical() const { return typical_; }
  [[nodiscard]] InputShapes shapes_at(const Point& point) const;

  /// False unless the shapes are in range and the model takes them.
  bool solve(const InputShapes& shapes, Solution& solution) const;
  [[nodiscard]] std::optional<Point> solve(const InputShapes& shapes) const;
  /// Sets the shapes of `outputs`, with kMeasured for what only a run can tell.
  void shape_outputs(const Solution& solution, std::vector<Port>& outputs) const;

  /// A point near `point` that meets the conditions, if one is found.
  [[nodiscard]] std::optional<Point> nearest_taken(Point point, Direction direction = Direction::Any) const;
  /// What the model needs beyond the range, such as "axis 2 of 'x' is a multiple of 32".
  [[nodiscard]] std::vector<std::string> rules() const;
  /// For shapes in range that solve() refuses: why, and what would be accepted.
  [[nodiscard]] std::string objection(const InputShapes& shapes) const;

 private:
  /// An axis of an input, whose extent is step * symbol + offset.
  struct Axis {
    size_t input = 0, axis = 0;
    int64_t step = 0, offset = 0;  // The step of a number is 0.
    Symbol symbol;
    bool is_first = false;  // Of the axes with its symbol.
  };

  [[nodiscard]] const Axis& first_axis(const Symbol& symbol) const;
  [[nodiscard]] std::string name_of(const Axis& axis) const;
  /// Empty if it may be anything within its bounds.
  [[nodiscard]] std::string rule_of(const Axis& axis) const;
  [[nodiscard]] size_t failed_conditions(const Point& point, std::vector<int64_t>& sizes) const;

  Signature signature_;
  std::vector<Symbol> open_symbols_;
  Point typical_;
  std::vector<Axis> axes_;
  SizeTable table_;
  std::vector<std::pair<int32_t, int32_t>> condition_places_;
  std::vector<std::vector<int32_t>> output_places_;  // kNone where it is measured.
};

}  // namespace pn::engine
