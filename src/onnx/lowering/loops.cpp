#include "onnx/lowering/loops.h"

#include <algorithm>
#include <map>

#include "onnx/lowering/arrays.h"
#include "onnx/lowering/emitter.h"
#include "onnx/lowering/region.h"
#include "onnx/lowering/sequences.h"

namespace pn::importer {
namespace {

struct UnrollLimits {
  int64_t trips, effort;
};
constexpr UnrollLimits kShortLoop{64, 20'000};
/// For a body that no Loop can hold, such as one that changes a value's rank.
constexpr UnrollLimits kLongLoop{200'000, 200'000};
constexpr UnrollLimits kAnyLoop{INT64_MAX, INT64_MAX};

std::optional<int64_t> known_number(const Val& value) {
  require(value.count() == 1, "a single number as its trip count or condition");
  const std::optional<Size> size = value.known_size();
  if (value.is_constant()) return value.integer();
  return size && size->is_number() ? std::optional(size->number()) : std::nullopt;
}

/// Nothing unless the loop's course is known and within the limits. What it has lowered by then is left unused.
std::optional<Vals> unroll_within(const Repetition& loop, const UnrollLimits& limits) {
  const Emitter& emitter = Emitter::current();
  const int64_t start = emitter.effort();
  const std::optional<int64_t> trips = loop.trips ? known_number(loop.trips) : INT64_MAX;
  if (!trips || (*trips > limits.trips && !loop.condition)) return std::nullopt;
  Val condition = loop.condition;
  Vals results = loop.carried;
  std::vector<Vals> collected(loop.declared.size());
  for (int64_t trip = 0; trip < *trips; ++trip) {
    const std::optional<int64_t> goes_on = loop.condition ? known_number(condition) : 1;
    if (goes_on == 0) break;
    if (!goes_on || trip == limits.trips || emitter.effort() - start > limits.effort) return std::nullopt;
    const Vals outputs = loop.body(as_data(trip), results);
    end_of_step();
    condition = outputs[0];
    std::copy_n(outputs.begin() + 1, results.size(), results.begin());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(outputs[1 + results.size() + i]);
  }
  for (size_t i = 0; i < collected.size(); ++i) {
    const auto& [type, shape] = loop.declared[i];
    results.push_back(collected[i].empty() ? Tensor(type, joined(Shape{0}, shape.numbers())) : stack(collected[i], 0));
  }
  return results;
}

/// Lowers the body until the shapes that it takes cover those that it gives. An extent that changes becomes a symbol.
class LoopBuilder {
 public:
  explicit LoopBuilder(const Repetition& loop)
      : loop_(loop),
        trips_(loop.trips ? cast(reshape(loop.trips, {}), DType::I64) : as_data(INT64_MAX)),
        starts_(loop.condition ? cast(reshape(loop.condition, {}), DType::Bool) : scalar(1, DType::Bool)) {
    if (const std::optional<Size> known = trips_.known_size(); known && known->high() < kMaxElements) {
      most_trips_ = greatest(*known, 0);
    }
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      if (loop.is_appended[i]) continue;
      first_.push_back(loop.carried[i].is_sequence() ? rows_of(loop.carried[i]) : loop.carried[i]);
      shapes_.push_back(first_.back().shape());
    }
  }

  Vals build() {
    lower();
    // The first trip's needs are the model's, from which the range of its inputs follows.
    const bool surely_runs = known_number(starts_) == 1 && (!loop_.trips || trips_.known_size().value_or(0).low() > 0);
    for (const Condition& needed : surely_runs ? body_.outer_conditions() : std::vector<Condition>())
      require_again(needed);
    // Sizes that follow from the trip's number are simpler as expressions than as data.
    counts_in_sizes_ = std::ranges::any_of(body_.graph.nodes, [](const Node& node) { return node.as<op::Measure>(); });
    if (const bool widened = widen(); widened || counts_in_sizes_) lower();
    while (widen()) lower();
    if (bound_growth()) {
      lower();
      while (widen()) lower();
    }
    return emit_loop();
  }

 private:
  struct Place {
    size_t value, axis;
    bool operator==(const Place&) const = default;
  };

  [[nodiscard]] const Value& result(size_t index) const { return body_.graph[body_.graph.outputs[index].value]; }

  void lower() {
    std::vector<TensorType> parameters{{DType::I64}, {DType::Bool}};
    for (size_t i = 0; i < first_.size(); ++i) parameters.push_back({first_[i].type(), shapes_[i]});
    body_ = lower_body(parameters, [&](const Vals& arguments) {
      Vals carried;
      auto next = arguments.begin() + 2;
      for (size_t i = 0; i < loop_.carried.size(); ++i) {
        carried.push_back(loop_.is_appended[i]             ? Val::sequence({})
                          : loop_.carried[i].is_sequence() ? open_sequence(*next++)
                                                           : *next++);
      }
      const std::optional<Size> last = most_trips_ ? std::optional(greatest(*most_trips_ - 1, 0)) : std::nullopt;
      return arranged(loop_.body(counts_in_sizes_ ? as_data(arguments[0].size(last)) : arguments[0], carried));
    });
  }

  /// As a Loop's body gives them. The items for sequences come last.
  [[nodiscard]] Vals arranged(const Vals& outputs) const {
    Vals results{loop_.condition ? cast(reshape(outputs[0], {}), DType::Bool) : scalar(1, DType::Bool)};
    Vals items;
    for (size_t i = 0; i + 1 < outputs.size(); ++i) {
      const Val& output = outputs[i + 1];
      if (i < loop_.carried.size() && loop_.is_appended[i]) {
        items.push_back(output.items()[0]);
      } else {
        results.push_back(i < loop_.carried.size() && loop_.carried[i].is_sequence() ? rows_of(output) : output);
      }
    }
    results.insert(results.end(), items.begin(), items.end());
    return results;
  }

  [[nodiscard]] const Size& next_extent(const Place& place) const { return result(place.value + 1).shape[place.axis]; }

  /// Replaces extents, where `replacement` gives one. Those that are equal and stay so, such as the lengths of a
  /// cache's keys and values, share it. Whether any changed.
  bool replace_extents(const std::function<std::optional<Size>(const Place&, const Size& extent)>& replacement) {
    std::vector<Sizes> shapes = shapes_;
    std::map<std::string, std::optional<Size>> made;
    for (size_t value = 0; value < shapes.size(); ++value) {
      for (size_t axis = 0; axis < shapes[value].size(); ++axis) {
        const Place place{value, axis};
        Size& extent = shapes[value][axis];
        const auto [entry, is_new] = made.try_emplace(extent.key() + " " + next_extent(place).key());
        if (is_new) entry->second = replacement(place, extent);
        if (entry->second && std::ranges::count(changing_, place) == 0) changing_.push_back(place);
        extent = entry->second.value_or(extent);
      }
    }
    return std::exchange(shapes_, shapes) != shapes;
  }

  bool widen() {
    for (size_t i = 0; i < first_.size(); ++i) {
      if (result(i + 1).type != first_[i].type() || result(i + 1).rank() != first_[i].rank()) {
        unsupported("A loop that runs for long and changes the type or the rank of a value that it carries");
      }
    }
    return replace_extents([&](const Place& place, const Size& extent) -> std::optional<Size> {
      const Size& next = next_extent(place);
      const bool is_open = std::ranges::count(changing_, place) > 0;
      const auto parts_ways = [&](const Place& other) {
        return shapes_[other.value][other.axis] == extent && next_extent(other) != next;
      };
      const bool sinks = std::max<int64_t>(next.low(), 0) < extent.low();
      if (is_open ? !sinks && std::ranges::none_of(changing_, parts_ways) : next == extent) return std::nullopt;
      return new_symbol(sinks ? 0 : std::max<int64_t>(extent.low(), 0), kMaxElements,
                        std::max(extent.typical(), next.typical()));
    });
  }

  /// Gives an upper bound to each extent that never grows, or grows by bounded steps for a bounded number of trips.
  bool bound_growth() {
    return replace_extents([&](const Place& place, const Size& extent) -> std::optional<Size> {
      if (std::ranges::count(changing_, place) == 0) return std::nullopt;
      const int64_t step = surely_at_most(next_extent(place), extent) ? 0 : (next_extent(place) - extent).high();
      const Size trips = most_trips_.value_or(kMaxElements);
      const __int128 most = first_[place.value].dim(place.axis).high() + __int128{step} * trips.high();
      if (most >= kMaxElements) return std::nullopt;
      return new_symbol(extent.low(), std::max(static_cast<int64_t>(most), extent.low() + 1),
                        extent.typical() + step * trips.typical() / 2);
    });
  }

  Vals emit_loop() {
    op::Loop node{.carried = std::ssize(first_), .shapes = shapes_};
    for (const auto& [value, axis] : changing_) node.defines.push_back(shapes_[value][axis]);
    const Sizes carried_symbols = node.defines;
    const std::optional<Tensor>& goes_on = result(0).constant;
    const bool runs_in_full = most_trips_ && known_number(starts_) == 1 && goes_on && goes_on->integer(0) != 0;
    const Size most = most_trips_.value_or(kMaxElements);
    const Size count = runs_in_full ? most : new_symbol(0, most.high(), std::min<int64_t>(most.typical(), 16));
    if (!runs_in_full && !count.is_number()) node.defines.push_back(count);
    for (size_t i = first_.size() + 1; i < body_.graph.outputs.size(); ++i) {
      Sizes shape = result(i).shape;
      for (Size& extent : shape) {
        const auto is_mentioned = [&](const Size& symbol) {
          return std::ranges::count(extent.symbols(), symbol.symbol()) > 0;
        };
        if (!body_.defines_part_of(extent) && std::ranges::none_of(carried_symbols, is_mentioned)) continue;
        extent =
            new_symbol(std::max<int64_t>(extent.low(), 0), std::min(extent.high(), kMaxElements), extent.typical());
        node.defines.push_back(extent);
      }
      node.shapes.push_back(joined({count}, shape));
    }
    Vals operands{trips_, starts_};
    for (const Vals* more : {&first_, &body_.captured}) operands.insert(operands.end(), more->begin(), more->end());
    node.body = body_.region();
    return in_the_callers_order(node.shapes.empty() ? Vals() : emit_all(node, operands));
  }

  [[nodiscard]] Vals in_the_callers_order(const Vals& outputs) const {
    Vals results;
    auto next = outputs.begin();
    auto items = outputs.begin() + std::ssize(first_) + std::ssize(loop_.declared);
    for (size_t i = 0; i < loop_.carried.size(); ++i) {
      results.push_back(loop_.is_appended[i]             ? with_rows_appended(loop_.carried[i], *items++)
                        : loop_.carried[i].is_sequence() ? open_sequence(*next++)
                                                         : *next++);
    }
    results.insert(results.end(), next, next + std::ssize(loop_.declared));
    return results;
  }

  const Repetition& loop_;
  const Val trips_, starts_;
  std::optional<Size> most_trips_;
  Vals first_;  // The tensors that it carries.
  std::vector<Sizes> shapes_;
  std::vector<Place> changing_;
  bool counts_in_sizes_ = false;
  Body body_;
};

}  // namespace

Vals repeat(const Repetition& loop) {
  if (auto results = unroll_within(loop, Emitter::current().compiles() ? kShortLoop : kAnyLoop)) return *results;
  try {
    return LoopBuilder(loop).build();
  } catch (const Error&) {
    if (auto results = unroll_within(loop, kLongLoop)) return *results;
    throw;
  }
}

}  // namespace pn::importer
