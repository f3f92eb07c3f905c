#include "onnx/attempt.h"

#include <algorithm>
#include <map>

#include "graph/symbols.h"
#include "onnx/accepted_values.h"
#include "onnx/conditions.h"
#include "onnx/lowering/branches.h"
#include "onnx/lowering/emitter.h"
#include "onnx/lowering/scope.h"

namespace pn::importer {
namespace {

bool mentions_measured_size(const Condition& condition, int32_t input_symbols) {
  const std::vector<Symbol> symbols = symbols_in(condition);
  return !symbols.empty() && symbols.back().index >= input_symbols;
}

/// Turns "at least 1" and the like into the bounds of the measured size, which a run checks without waiting for it.
Graph with_least_sizes_as_bounds(Graph graph) {
  if (graph.conditions.empty()) return graph;
  std::map<int32_t, int64_t> raised;
  const std::vector<int64_t> typical = typical_values(symbols_of(graph));
  for (const Node& node : graph.nodes) {
    const auto* measure = node.as<op::Measure>();
    const std::optional<Symbol> symbol = measure ? measure->symbol.symbol() : std::nullopt;
    if (!symbol) continue;
    std::vector<Condition> own = graph.conditions;
    std::erase_if(own, [&](const Condition& condition) {
      return condition.relation != Condition::Relation::AtMost || symbols_in(condition) != std::vector{*symbol};
    });
    const int64_t least = own.empty() ? symbol->low : accepted_values(own, *symbol, typical, {symbol->typical}).first;
    if (least > symbol->low && least < symbol->high) raised[symbol->index] = least;
  }
  if (raised.empty()) return graph;
  return substituted(std::move(graph), [&](Symbol symbol) {
    if (raised.contains(symbol.index)) symbol.low = raised[symbol.index];
    return Size(symbol);
  });
}

}  // namespace

void check_input_shape(const Declaration& declared, const Sizes& shape) {
  const auto fits = [](int64_t wanted, const Size& given) {
    return given.low() >= 0 && (wanted < 0 || given == wanted);
  };
  if (declared.has_rank && !std::ranges::equal(declared.shape(), shape, fits)) {
    fail("The input '{}' has the shape {} in the model, so it cannot be {}. Only dynamic dimensions can be chosen.",
         declared.name, declared.text(), shape.text());
  }
}

Attempt::Attempt(const Model& model, const std::vector<Sizes>& input_shapes) {
  const std::vector<Declaration>& inputs = model.inputs();
  if (input_shapes.size() != inputs.size()) {
    fail("The model has {} inputs, but {} shapes were given.", inputs.size(), input_shapes.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_input_shape(inputs[i], input_shapes[i]);
    for (const Size& extent : input_shapes[i]) {
      for (const Symbol& symbol : extent.symbols()) input_symbols_ = std::max(input_symbols_, symbol.index + 1);
    }
  }
  Attempt other = *this;
  RankGuess guess;
  lower(model, input_shapes);
  if (graph_ || !guess.turn()) return;
  other.lower(model, input_shapes);
  if (other.graph_) *this = std::move(other);
}

void Attempt::lower(const Model& model, const std::vector<Sizes>& input_shapes) {
  const std::vector<Declaration>& inputs = model.inputs();
  Emitter emitter(Emitter::Purpose::Compile, input_symbols_);
  try {
    Vals arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Val input = emitter.add_input(inputs[i].name, inputs[i].type, input_shapes[i]);
      const bool is_empty = input.shape().are_numbers() && input.count() == 0;
      arguments.push_back(is_empty ? Tensor(input.type(), input.shape().numbers()) : input);
    }
    for (const auto& [name, kind, fallback] : model.optional_inputs()) {
      arguments.push_back(emitter.add_input(name, fallback.type(), fallback.shape()));
    }
    const GraphDef& definition = model.definition_->graph;
    const Vals results = Scope(definition, arguments).lower_all();
    for (size_t i = 0; i < results.size(); ++i) emitter.add_output(definition.outputs[i], results[i]);
    graph_ = emitter.finish();
    graph_->optional_inputs = model.optional_inputs();
  } catch (const NeedsNumber& need) {
    unfixed_ = need.sizes;
    error_ = fmt::format("In {}: A size that changes from run to run is not supported for {}.", need.node, need.what);
  } catch (const Error& error) {
    error_ = error.what();
  }
  for (const Condition& condition : (graph_ ? *graph_ : emitter.graph()).conditions) {
    if (!mentions_measured_size(condition, input_symbols_)) conditions_.push_back(condition);
  }
}

Graph Attempt::graph() && {
  if (!graph_) throw Error(error_);
  std::vector<Condition> on_measured = graph_->conditions;
  std::erase_if(on_measured, [&](const Condition& one) { return !mentions_measured_size(one, input_symbols_); });
  if (std::ranges::all_of(on_measured, &Condition::holds_typically))
    return with_least_sizes_as_bounds(std::move(*graph_));
  std::vector<int64_t> values = typical_values(symbols_of(*graph_));
  const Condition* broken = satisfy(on_measured, values, input_symbols_);
  if (broken != nullptr && satisfy(graph_->conditions, values) != nullptr) {
    fail("No sizes were found at which the model runs: {}.", broken->reason);
  }
  return with_least_sizes_as_bounds(substituted(std::move(*graph_), [&](Symbol symbol) {
    symbol.typical = values[symbol.index];
    return Size(symbol);
  }));
}

}  // namespace pn::importer
