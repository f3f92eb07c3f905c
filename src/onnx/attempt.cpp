#include "onnx/attempt.h"

#include <algorithm>

#include "graph/symbols.h"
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
    const GraphDef& definition = model.definition_->graph;
    const Vals results = Scope(definition, arguments).lower_all();
    for (size_t i = 0; i < results.size(); ++i) emitter.add_output(definition.outputs[i], results[i]);
    graph_ = emitter.finish();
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
  if (std::ranges::all_of(on_measured, &Condition::holds_typically)) return std::move(*graph_);
  std::vector<int64_t> values = typical_values(symbols_of(*graph_));
  const Condition* broken = satisfy(on_measured, values, input_symbols_);
  if (broken != nullptr && satisfy(graph_->conditions, values) != nullptr) {
    fail("No sizes were found at which the model runs: {}.", broken->reason);
  }
  return substituted(std::move(*graph_), [&](Symbol symbol) {
    symbol.typical = values[symbol.index];
    return Size(symbol);
  });
}

}  // namespace pn::importer
