// A case states a graph, and the harness compares every way of building it with the reference. See README.md.
#pragma once

#include <functional>
#include <map>

#include "flow/program.h"
#include "support/net.h"

namespace pn::test {

class Case : public Net {
 public:
  using Net::Net;

  /// An input whose elements lie between `low` and `high`.
  ValueId input_within(Sizes shape, double low, double high, DType type = DType::F32) {
    ranges[inputs.size()] = {low, high};
    return input(std::move(shape), type);
  }
  /// What a layer in the middle of a network reads: the result of another layer, in the back end's own layout.
  ValueId features(Sizes shape) {
    const int64_t channels = std::exchange(shape[1], 16).number();
    return relu(conv(input(std::move(shape)), {.channels = channels}));
  }
  /// Likewise for what it writes.
  void output_through_layer(ValueId value) { output(conv(value, {.channels = 8})); }

  /// Without `sizes`, at the typical ones.
  [[nodiscard]] std::vector<Tensor> sample(uint64_t seed, SymbolValues sizes = {}) const;

  std::map<size_t, std::pair<double, double>> ranges;
  /// Inputs and the outputs that feed them, which are updated in place if they can be.
  std::vector<flow::StatePair> state;
  /// For a graph whose results jump when something in its middle is rounded.
  bool fp32_only = false;
  /// Multiplies the tolerance of each precision.
  double slack = 1;
  /// For a graph that rounds to a grid of its own.
  double least_tolerance = 0;
  /// If not zero, this many random routes stand in for the changes of one knob.
  int random_routes = 0;
};

/// Registers the test `suite.name/<back end>` for each back end.
bool add_case(const char* suite, const std::string& name, const std::function<void(Case&)>& state, uint64_t seed = 1);

/// The cases, by "suite.name".
const std::map<std::string, std::function<void(Case&)>>& all_cases();

}  // namespace pn::test

#define VERIFY(Suite, Name)                                                                  \
  void state_##Suite##Name(::pn::test::Case& net);                                           \
  const bool kAdded##Suite##Name = ::pn::test::add_case(#Suite, #Name, state_##Suite##Name); \
  void state_##Suite##Name(::pn::test::Case& net)
