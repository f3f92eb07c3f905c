#include "runtime/solver.h"

#include "graph/symbols.h"

namespace pn::engine {

Solver::Solver(Signature signature) : signature_(std::move(signature)), typical_(typical_values(signature_.symbols)) {
  const Point zeros(typical_.size(), 0);
  const Point ones(typical_.size(), 1);
  for (size_t input = 0; input < signature_.inputs.size(); ++input) {
    for (size_t position = 0; const Size& extent : signature_.inputs[input].shape) {
      Axis& axis = axes_.emplace_back(Axis{input, position++, extent.at(ones) - extent.at(zeros), extent.at(zeros)});
      if (extent.is_number()) continue;
      axis.symbol = extent.symbols().front();
      Reader::require(axis.step > 0 && extent == Size(axis.symbol) * axis.step + axis.offset);
      axis.is_first = std::ranges::count(open_symbols_, axis.symbol) == 0;
      if (axis.is_first) open_symbols_.push_back(axis.symbol);
    }
  }
  for (const Condition& condition : signature_.conditions) {
    const int32_t left = table_.add(condition.left);
    condition_places_.emplace_back(left, table_.add(condition.right));
  }
  for (const SizedPort& output : signature_.outputs) {
    std::vector<int32_t>& places = output_places_.emplace_back();
    for (const Size& extent : output.shape) places.push_back(signature_.knows(extent) ? table_.add(extent) : kNone);
  }
}

InputShapes Solver::shapes_at(const Point& point) const {
  InputShapes shapes;
  for (const SizedPort& input : signature_.inputs) shapes.push_back(input.shape.at(point));
  return shapes;
}

bool Solver::solve(const InputShapes& shapes, Solution& solution) const {
  const auto same_rank = [](const Shape& shape, const SizedPort& input) { return shape.size() == input.shape.size(); };
  if (!std::ranges::equal(shapes, signature_.inputs, same_rank)) return false;
  solution.point = typical_;
  for (const Axis& axis : axes_) {
    const int64_t extent = shapes[axis.input][axis.axis];
    if (extent < 0 || extent > kMaxElements) return false;
    if (axis.is_first) {
      const int64_t value = solution.point[axis.symbol.index] = (extent - axis.offset) / axis.step;
      if (value < axis.symbol.low || value > axis.symbol.high) return false;
    }
    if (extent != axis.offset + (axis.step == 0 ? 0 : axis.step * solution.point[axis.symbol.index])) return false;
  }
  return failed_conditions(solution.point, solution.sizes) == 0;
}

std::optional<Point> Solver::solve(const InputShapes& shapes) const {
  Solution solution;
  return solve(shapes, solution) ? std::optional(std::move(solution.point)) : std::nullopt;
}

size_t Solver::failed_conditions(const Point& point, std::vector<int64_t>& sizes) const {
  table_.evaluate(point, sizes);
  size_t failed = 0;
  for (size_t i = 0; const auto& [left, right] : condition_places_) {
    const bool must_be_equal = signature_.conditions[i++].relation == Condition::Relation::Equal;
    failed += (must_be_equal ? sizes[left] != sizes[right] : sizes[left] > sizes[right]) ? 1 : 0;
  }
  return failed;
}

void Solver::shape_outputs(const Solution& solution, std::vector<Port>& outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].shape.clear();
    for (const int32_t place : output_places_[i]) {
      outputs[i].shape.push_back(place == kNone ? kMeasured : solution.sizes[place]);
    }
  }
}

std::optional<Point> Solver::nearest_taken(Point point, Direction direction) const {
  constexpr int64_t kFarthest = 4096;
  std::vector<int64_t> sizes;
  size_t failed = failed_conditions(point, sizes);
  // The shortest move of one symbol that mends a condition, again and again.
  for (int64_t distance = 1; failed > 0 && distance <= kFarthest; ++distance) {
    for (const Symbol& symbol : open_symbols_) {
      for (const Direction way : {Direction::Up, Direction::Down}) {
        const int64_t moved = point[symbol.index] + (way == Direction::Up ? distance : -distance);
        if ((direction != Direction::Any && direction != way) || moved < symbol.low || moved > symbol.high) continue;
        const int64_t before = std::exchange(point[symbol.index], moved);
        if (const size_t now = failed_conditions(point, sizes); now < failed) {
          failed = now;
          distance = 0;
        } else {
          point[symbol.index] = before;
        }
      }
    }
  }
  return failed == 0 ? std::optional(std::move(point)) : std::nullopt;
}

const Solver::Axis& Solver::first_axis(const Symbol& symbol) const {
  return *std::ranges::find_if(axes_, [&](const Axis& axis) { return axis.is_first && axis.symbol == symbol; });
}

std::string Solver::name_of(const Axis& axis) const {
  return fmt::format("axis {} of '{}'", axis.axis, signature_.inputs[axis.input].name);
}

std::string Solver::rule_of(const Axis& axis) const {
  if (axis.step == 0) return {};
  if (!axis.is_first) {
    const Axis& first = first_axis(axis.symbol);
    if (first.step == axis.step && first.offset == axis.offset) return name_of(axis) + " equals " + name_of(first);
    const std::vector<std::string> names(typical_.size(), "n");
    const auto text = [&](const Axis& one) { return signature_.inputs[one.input].shape[one.axis].text(names); };
    return fmt::format("{} is {} where {} is {}", name_of(axis), text(axis), name_of(first), text(first));
  }
  if (axis.step == 1) return {};
  const int64_t rest = (axis.offset % axis.step + axis.step) % axis.step;
  return fmt::format("{} is a multiple of {}{}", name_of(axis), axis.step, rest ? fmt::format(" plus {}", rest) : "");
}

std::vector<std::string> Solver::rules() const {
  std::vector<std::string> rules;
  for (const Axis& axis : axes_) {
    if (std::string rule = rule_of(axis); !rule.empty()) rules.push_back(std::move(rule));
  }
  return rules;
}

std::string Solver::objection(const InputShapes& shapes) const {
  Point point = typical_;
  std::string text;
  for (const Axis& axis : axes_) {
    if (axis.step == 0) continue;
    const int64_t extent = shapes[axis.input][axis.axis];
    int64_t& value = point[axis.symbol.index];
    if (axis.is_first) {
      value = std::clamp((extent - axis.offset + axis.step / 2) / axis.step, axis.symbol.low, axis.symbol.high);
    }
    if (text.empty() && extent != axis.step * value + axis.offset) {
      text = fmt::format("It takes only shapes where {}.", rule_of(axis));
    }
  }
  for (const Condition& condition : signature_.conditions) {
    if (!text.empty() || condition.holds_at(point)) continue;
    text = fmt::format("{}{} Here that is {} against {}.", condition.reason, condition.reason.ends_with('.') ? "" : ".",
                       condition.left.at(point), condition.right.at(point));
  }
  const std::optional<Point> near = nearest_taken(point);
  return fmt::format("{} It would take ({}).", text,
                     shapes_text(typical_ports(signature_.inputs), shapes_at(near.value_or(typical_))));
}

}  // namespace pn::engine
