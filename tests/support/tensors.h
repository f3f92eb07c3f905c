// Seeded tensors, and comparisons whose failures say where and by how much.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "graph/symbols.h"

namespace pn::test {

/// SplitMix64: the same numbers with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t mixed = state_ += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
    return mixed ^ mixed >> 31;
  }
  double real(double low, double high) { return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53; }
  /// Both ends included.
  int64_t integer(int64_t low, int64_t high) { return low + static_cast<int64_t>(bits() % (high - low + 1)); }
  bool chance(double probability) { return real(0, 1) < probability; }

 private:
  uint64_t state_;
};

/// Uniform between `low` and `high`; for integers and bool, both ends are included.
inline Tensor random_tensor(const Shape& shape, uint64_t seed, double low = -1, double high = 1,
                            DType type = DType::F32) {
  Random random(seed);
  Tensor tensor(type, shape);
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    tensor.set_real(i, is_float(type) ? random.real(low, high) : random.integer(low, high));
  }
  return tensor;
}

/// Floats within +-1; integers and bools 0 or 1. Without `sizes`, at the typical ones.
inline std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed = 1, SymbolValues sizes = {}) {
  std::vector<Tensor> inputs;
  for (const SizedPort& sized : graph.sized_inputs()) {
    const Port port = sizes.empty() ? sized.typical() : sized.at(sizes);
    inputs.push_back(
        random_tensor(port.shape, seed * 1000 + inputs.size(), is_float(port.type) ? -1 : 0, 1, port.type));
  }
  return inputs;
}

/// Values for the graph's symbols that meet its conditions: the typical ones, both ends, and `more` mixtures of small
/// numbers, primes and the edges of tiles. Large and small alternate. One empty list for a graph of fixed sizes.
inline std::vector<std::vector<int64_t>> telling_sizes(const Graph& graph, int more = 4, uint64_t seed = 1) {
  std::vector<Symbol> symbols = symbols_of(graph);
  std::vector<std::vector<int64_t>> all{typical_values(symbols)};
  std::vector<Symbol> given;
  for (const Terminal& input : graph.inputs) {
    for (const Size& extent : graph[input.value].shape) {
      given.insert(given.end(), extent.symbols().begin(), extent.symbols().end());
    }
  }
  const auto add = [&](const auto& value_of) {
    std::vector<int64_t> values = all[0];
    for (const Symbol& symbol : given) values[symbol.index] = value_of(symbol);
    const auto holds = [&](const Condition& condition) { return condition.holds_at(values); };
    if (std::ranges::count(all, values) == 0 && std::ranges::all_of(graph.conditions, holds)) all.push_back(values);
  };
  add([](const Symbol& symbol) { return symbol.high; });
  add([](const Symbol& symbol) { return symbol.low; });
  add([](const Symbol& symbol) { return std::max<int64_t>(symbol.low, 1); });
  Random random(seed);
  for (int i = 0; i < more; ++i) {
    add([&](const Symbol& symbol) {
      Shape values{symbol.low, symbol.high, symbol.high - 1};
      for (const int64_t value : {1, 2, 3, 5, 8, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 256, 257}) {
        if (value > symbol.low && value < symbol.high) values.push_back(value);
      }
      return values[random.integer(0, std::ssize(values) - 1)];
    });
  }
  return all;
}

/// Each element must lie within tolerance * (|expected| + the root mean square of all that is expected). Integers,
/// infinities and NaNs must match exactly, and so must the type and the shape.
inline ::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << "got " << name_of(actual.type()) << " " << shape_text(actual.shape())
                                         << ", expected " << name_of(expected.type()) << " "
                                         << shape_text(expected.shape());
  }
  if (actual.bytes() == expected.bytes()) return ::testing::AssertionSuccess();
  const int64_t count = expected.count();
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (const double value = expected.real(i); std::isfinite(value)) squares += value * value;
  }
  const double typical = std::sqrt(squares / static_cast<double>(count));
  const bool real = is_float(expected.type());
  int64_t misses = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double got = actual.real(i);
    const double want = expected.real(i);
    const bool good = !real                 ? actual.integer(i) == expected.integer(i)
                      : std::isfinite(want) ? std::abs(got - want) <= tolerance * (std::abs(want) + typical)
                                            : got == want || (std::isnan(got) && std::isnan(want));
    if (!good && misses++ == 0) first = i;
  }
  if (misses == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << misses << " of " << shape_text(expected.shape())
                                       << " elements miss the tolerance " << tolerance << "; the first, number "
                                       << first << ", is " << actual.real(first) << " and should be "
                                       << expected.real(first);
}

inline ::testing::AssertionResult close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                                        double tolerance = 1e-5) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << "got " << actual.size() << " tensors, expected " << expected.size();
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    if (auto result = close(actual[i], expected[i], tolerance); !result) return result << " (output " << i << ")";
  }
  return ::testing::AssertionSuccess();
}

}  // namespace pn::test
