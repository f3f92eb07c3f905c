// Lowers the model with a symbol for each open dimension, learns from the conditions which of them are equal, fixed or
// multiples, and lowers it again in those terms: most conditions are then proved, and the sizes are simple.
#include "onnx/ranges.h"

#include <algorithm>
#include <map>
#include <random>

#include "graph/symbols.h"
#include "onnx/accepted_values.h"
#include "onnx/attempt.h"
#include "onnx/conditions.h"

namespace pn::importer {
namespace {

constexpr int kMaxAttempts = 16;

/// The inputs' shapes as they stand, and what is still needed of their symbols.
class InputSizes {
 public:
  explicit InputSizes(const std::vector<InputRange>& ranges) : ranges_(ranges) {
    int32_t count = 0;
    for (const auto& [min, opt, max] : ranges) {
      Sizes& shape = shapes_.emplace_back();
      for (size_t axis = 0; axis < min.size(); ++axis) {
        shape.emplace_back(Symbol{count++, min[axis], max[axis], opt[axis]});
      }
    }
    renumber();
  }

  [[nodiscard]] const std::vector<Sizes>& shapes() const { return shapes_; }

  /// Whether that changed the shapes.
  bool learn(std::vector<Condition> conditions) {
    const std::vector<Sizes> before = shapes_;
    conditions_ = std::move(conditions);
    while (solve_an_equation()) continue;
    if (!conditions_.empty()) narrow();
    renumber();
    return shapes_ != before;
  }

  /// Fixes the symbols of these sizes at their typical values. False if they have none of the inputs'.
  bool fix(const Sizes& sizes) {
    const std::vector<Sizes> before = shapes_;
    replace([&](const Symbol& symbol) {
      const auto has_it = [&](const Size& size) { return std::ranges::count(size.symbols(), symbol) > 0; };
      return std::ranges::any_of(sizes, has_it) ? Size(symbol.typical) : Size(symbol);
    });
    renumber();
    return shapes_ != before;
  }

 private:
  [[nodiscard]] std::vector<Symbol> symbols() const {
    std::vector<Symbol> all;
    for (const Sizes& shape : shapes_) {
      for (const Size& extent : shape) {
        if (!extent.is_number() && std::ranges::count(all, extent.symbols()[0]) == 0)
          all.push_back(extent.symbols()[0]);
      }
    }
    return all;
  }

  void replace(const std::function<Size(const Symbol&)>& replacement) {
    for (Sizes& shape : shapes_) {
      for (Size& extent : shape) extent = extent.substituted(replacement);
    }
    for (Condition& condition : conditions_) {
      condition.left = condition.left.substituted(replacement);
      condition.right = condition.right.substituted(replacement);
    }
    std::erase_if(conditions_, std::mem_fn(&Condition::always_holds));
  }

  void renumber() {
    const std::vector<Symbol> all = symbols();
    replace([&](Symbol symbol) {
      symbol.index = static_cast<int32_t>(std::ranges::find(all, symbol) - all.begin());
      return Size(symbol);
    });
  }

  /// Uses up one condition that says `symbol = number` or `symbol = a * other + b`.
  bool solve_an_equation() {
    for (const Condition& condition : conditions_) {
      if (condition.relation != Condition::Relation::Equal) continue;
      Size zero = condition.left - condition.right;
      for (const Symbol& symbol : symbols_in(condition)) {
        // A batch that both sides are multiples of says nothing.
        const std::optional<Size> rest = zero.symbols().size() > 1 ? zero.divided_exactly(Size(symbol)) : std::nullopt;
        zero = rest.value_or(zero);
      }
      if (zero.is_number() || zero.symbols().size() > 2) continue;
      zero /= zero.factor();
      for (const Symbol& symbol : {zero.symbols().back(), zero.symbols().front()}) {
        for (const Size& value : {Size(symbol) - zero, Size(symbol) + zero}) {
          if (std::ranges::count(value.symbols(), symbol) == 0 && equate(symbol, value, condition)) return true;
        }
      }
    }
    return false;
  }

  /// False unless `value` is a number or a * other + b, with a positive a.
  bool equate(const Symbol& symbol, const Size& value, const Condition& condition) {
    Size replacement = value;
    Symbol other{.index = -1};
    Symbol narrowed;
    if (!value.is_number()) {
      other = value.symbols()[0];
      const Size offset = value.substituted([](const Symbol&) { return Size(0); });
      const std::optional<Size> slope = (value - offset).divided_exactly(Size(other));
      if (!slope || !slope->is_number() || slope->number() <= 0) return false;
      narrowed = {other.index, std::max(other.low, ceil_div(symbol.low - offset, *slope).number()),
                  std::min(other.high, ((symbol.high - offset) / *slope).number())};
      if (narrowed.low > narrowed.high) refuse(condition);
      narrowed.typical = std::clamp(other.typical, narrowed.low, narrowed.high);
      replacement = *slope * Size(narrowed) + offset;
    } else if (value.number() < symbol.low || value.number() > symbol.high) {
      refuse(condition);
    }
    replace([&](const Symbol& one) { return one == symbol ? replacement : Size(one == other ? narrowed : one); });
    return true;
  }

  /// Points at which all the conditions hold: the nearest to the typical one, and others that are spread out.
  [[nodiscard]] std::vector<std::vector<int64_t>> accepted_points(const std::vector<Symbol>& all) const {
    std::vector<std::vector<int64_t>> points;
    std::vector<int64_t> point = typical_values(all);
    const Condition* broken = nullptr;
    std::minstd_rand spread(all.size());
    for (int start = 0; start < 8; ++start) {
      for (const Symbol& symbol : all) {
        const int64_t inside = symbol.low + static_cast<int64_t>(spread() % uint64_t(symbol.high - symbol.low + 1));
        point[symbol.index] = start == 0 ? symbol.typical : start == 1 ? symbol.high : start == 2 ? symbol.low : inside;
      }
      const Condition* unmet = satisfy(conditions_, point);
      if (unmet == nullptr) points.push_back(point);
      if (start == 0) broken = unmet;
    }
    if (points.empty()) refuse(*broken);
    return points;
  }

  /// The values of a symbol at which one of its dimensions is the min, opt or max that was asked for.
  [[nodiscard]] std::vector<int64_t> named_values(const Symbol& symbol) const {
    std::vector<int64_t> named;
    for (size_t input = 0; input < shapes_.size(); ++input) {
      for (size_t axis = 0; axis < shapes_[input].size(); ++axis) {
        if (std::ranges::count(shapes_[input][axis].symbols(), symbol) == 0) continue;
        for (const Shape* shape : {&ranges_[input].min, &ranges_[input].opt, &ranges_[input].max}) {
          std::vector<int64_t> values;
          if (solve_sizes({shapes_[input][axis]}, {(*shape)[axis]}, values)) named.push_back(values[symbol.index]);
        }
      }
    }
    return named;
  }

  /// Leaves each symbol the values that the model takes, and a typical one among them.
  void narrow() {
    const std::vector<Symbol> all = symbols();
    const std::vector<std::vector<int64_t>> points = accepted_points(all);
    std::map<int32_t, Size> narrowed;
    for (const Symbol& symbol : all) {
      std::vector<Condition> own = conditions_;
      std::erase_if(own, [&](const Condition& condition) {
        return std::ranges::count(symbols_in(condition), symbol) == 0 || !constrains_alone(condition, symbol, points);
      });
      const auto [first, last, step] = accepted_values(own, symbol, points[0], named_values(symbol));
      const int64_t typical = std::clamp((symbol.typical - first % step + step / 2) / step, first / step, last / step);
      narrowed[symbol.index] = Size(Symbol{symbol.index, first / step, last / step, typical}) * step + first % step;
    }
    replace([&](const Symbol& symbol) { return narrowed.at(symbol.index); });
    while (solve_an_equation()) continue;
    if (std::ranges::all_of(conditions_, &Condition::holds_typically)) return;
    const std::vector<int64_t> point = accepted_points(symbols())[0];
    replace([&](Symbol symbol) {
      symbol.typical = point[symbol.index];
      return Size(symbol);
    });
  }

  [[noreturn]] static void refuse(const Condition& condition) {
    fail("The model cannot run anywhere in the range: {}.", condition.reason);
  }

  const std::vector<InputRange>& ranges_;
  std::vector<Sizes> shapes_;
  std::vector<Condition> conditions_;
};

Graph lower_within(const Model& model, const std::vector<InputRange>& ranges) {
  InputSizes sizes(ranges);
  for (int count = 1;; ++count) {
    Attempt attempt(model, sizes.shapes());
    if (count == kMaxAttempts || !(sizes.learn(attempt.conditions()) || sizes.fix(attempt.unfixed()))) {
      return std::move(attempt).graph();
    }
  }
}

void check_ranges(const Model& model, const std::vector<InputRange>& ranges) {
  if (ranges.size() != model.inputs().size()) {
    fail("The model has {} inputs, but {} ranges were given.", model.inputs().size(), ranges.size());
  }
  const auto is_below = [](const Shape& a, const Shape& b) { return std::ranges::equal(a, b, std::less_equal()); };
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto& [min, opt, max] = ranges[i];
    if (!is_below(Shape(min.size()), min) || !is_below(min, opt) || !is_below(opt, max)) {
      fail("The range of '{}' needs 0 <= min <= opt <= max on each axis, not {}, {} and {}.", model.inputs()[i].name,
           shape_text(min), shape_text(opt), shape_text(max));
    }
    check_input_shape(model.inputs()[i], min);
    check_input_shape(model.inputs()[i], max);
  }
}

/// A sentence on what the model takes if its dynamic dimensions may be anything. Empty if it still takes nothing.
std::string what_it_would_take(const Model& model, std::vector<InputRange> ranges) try {
  constexpr int64_t kWideExtent = 4096;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const std::vector<Dimension>& declared = model.inputs()[i].dimensions;
    for (size_t axis = 0; axis < ranges[i].min.size(); ++axis) {
      if (axis < declared.size() && declared[axis].extent >= 0) continue;
      ranges[i].min[axis] = 1;
      ranges[i].max[axis] = std::max(ranges[i].max[axis], kWideExtent);
      ranges[i].opt[axis] = std::max<int64_t>(ranges[i].opt[axis], 1);
    }
  }
  std::vector<std::string> inputs;
  std::vector<SizedPort> ports = lower_within(model, ranges).sized_inputs();
  ports.resize(ranges.size());
  for (const SizedPort& input : ports) {
    std::vector<std::string> extents;
    for (const Size& extent : input.shape) {
      const int64_t step = (extent - extent.low()).factor();
      extents.push_back(extent.is_number()
                            ? extent.text()
                            : fmt::format("({}, {}, ... {})", extent.low(), extent.low() + step, extent.high()));
    }
    inputs.push_back(fmt::format("'{}' as {}, such as {}", input.name, fmt::join(extents, " x "),
                                 shape_text(input.shape.typical())));
  }
  return fmt::format(" It takes {}.", fmt::join(inputs, "; "));
} catch (const Error&) {
  return {};
}

}  // namespace

Graph lower_over(const Model& model, const std::vector<InputRange>& ranges) {
  check_ranges(model, ranges);
  try {
    return lower_within(model, ranges);
  } catch (const Error& error) {
    const bool has_choice = !std::ranges::all_of(model.inputs(), &Declaration::is_static);
    fail("{}{}", error.what(), has_choice ? what_it_would_take(model, ranges) : "");
  }
}

}  // namespace pn::importer
