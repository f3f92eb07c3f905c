#pragma once

#include <gmock/gmock.h>

#include "passes/passes.h"
#include "precision/calibration.h"
#include "precision/precision.h"
#include "reference/evaluate.h"
#include "support/blocks.h"

namespace pn::test {

using precision::Mode;

/// Four seeded samples within +-1.
inline precision::Calibration calibrated(const Graph& graph) {
  return precision::Calibration(
      precision::CalibrationData{4, [graph](size_t i) { return random_inputs(graph, 10 + i); }});
}

/// A graph after the passes and the choice of precision.
struct Typed {
  Typed(const Graph& model, Mode mode, precision::Calibration* calibration = nullptr, const std::string& route = "",
        std::vector<DType> fast_types = {DType::F16, DType::BF16, DType::I8, DType::U8, DType::F8E4M3},
        std::vector<DType> slow_types = {})
      : original(model), graph(model), choices(Route::parse(route)) {
    passes::optimize(graph, choices);
    report = precision::assign(graph, choices, {mode, std::move(fast_types), calibration, std::move(slow_types)});
  }

  /// What each product multiplies in, such as "fp16 int8".
  [[nodiscard]] std::string layers() const {
    std::string text;
    for (const Node& node : graph.nodes) {
      if (!node.as<op::Conv>() && !node.as<op::MatMul>() && !node.as<op::Attention>()) continue;
      text += (text.empty() ? "" : " ") + std::string(name_of(graph[node.inputs[1]].type));
    }
    return text;
  }

  /// The value that the model made as `value`.
  [[nodiscard]] const Value& operator[](ValueId value) const {
    const auto found = std::ranges::find(graph.values, original[value].name, &Value::name);
    if (found == graph.values.end()) fail("{} is gone from:\n{}", original[value].name, graph.text());
    return *found;
  }

  [[nodiscard]] ::testing::AssertionResult agrees(double tolerance, std::vector<Tensor> inputs = {}) const {
    if (inputs.empty()) inputs = random_inputs(original);
    return close(reference::evaluate(graph, inputs), reference::evaluate(original, inputs), tolerance) << "\n"
                                                                                                       << graph.text();
  }

  Graph original, graph;
  Choices choices;
  precision::Report report;
};

}  // namespace pn::test
