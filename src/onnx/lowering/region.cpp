#include "onnx/lowering/region.h"

#include <algorithm>

#include "onnx/lowering/arrays.h"
#include "onnx/lowering/emitter.h"

namespace pn::importer {
namespace {

constexpr int64_t kMaxUnrolledTurns = 64;

Vals unrolled(int64_t turns, Vals state, const Turn& turn) {
  std::vector<Vals> collected;
  for (int64_t number = 0; number < turns; ++number) {
    const Vals results = turn(as_data(number), state);
    end_of_step();
    std::copy_n(results.begin(), state.size(), state.begin());
    collected.resize(results.size() - state.size());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(results[state.size() + i]);
  }
  for (const Vals& parts : collected) state.push_back(stack(parts, 0));
  return state;
}

}  // namespace

bool Body::defines_part_of(const Size& size) const {
  return !size.is_number() && std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::any_of(symbols_defined_by(node.op), [&](const Size& defined) {
      return std::ranges::count(size.symbols(), defined.symbol()) > 0;
    });
  });
}

std::vector<Condition> Body::outer_conditions() const {
  std::vector<Condition> outer = graph.conditions;
  std::erase_if(outer, [&](const Condition& one) { return defines_part_of(one.left) || defines_part_of(one.right); });
  return outer;
}

void require_again(Condition condition) {
  // "node 'x' needs y" becomes "node 'If' needs y, for node 'x'".
  constexpr std::string_view kNeeds = " needs ";
  if (const size_t place = condition.reason.find(kNeeds); place != std::string::npos) {
    condition.reason = condition.reason.substr(place + kNeeds.size()) + ", for " + condition.reason.substr(0, place);
  }
  Emitter::current().add_condition(std::move(condition));
}

Body lower_body(const std::vector<TensorType>& parameters, const std::function<Vals(const Vals&)>& lower) {
  Emitter emitter(&Emitter::current());
  Vals arguments;
  for (const auto& [type, shape] : parameters) {
    arguments.push_back(emitter.add_input(fmt::format("parameter{}", arguments.size()), type, shape));
  }
  for (const Val& result : lower(arguments)) {
    emitter.add_output(fmt::format("result{}", emitter.graph().outputs.size()), result);
  }
  return {emitter.finish(), emitter.captured()};
}

void share_captures(Body& a, Body& b) {
  const auto place_in = [](const Vals& list, const Val& value) {
    return std::ranges::find_if(list, [&](const Val& other) { return other.is(value); }) - list.begin();
  };
  Vals all = a.captured;
  for (const Val& value : b.captured) {
    if (place_in(a.captured, value) == std::ssize(a.captured)) all.push_back(value);
  }
  for (Body* body : {&a, &b}) {
    Graph& graph = body->graph;
    const std::vector<Terminal> own(graph.inputs.end() - std::ssize(body->captured), graph.inputs.end());
    graph.inputs.resize(graph.inputs.size() - own.size());
    for (const Val& value : all) {
      if (const int64_t place = place_in(body->captured, value); place < std::ssize(own)) {
        graph.inputs.push_back(own[place]);
      } else {
        graph.add_input(fmt::format("unused{}", graph.inputs.size()), value.type(), value.shape());
      }
    }
    body->captured = all;
  }
}

Size new_symbol(int64_t low, int64_t high, int64_t typical) {
  return Emitter::current().new_symbol(low, high, typical);
}

Vals iterate(const Size& turns, Vals state, const Turn& turn) {
  if (turns.is_number() && (turns.number() <= kMaxUnrolledTurns || !Emitter::current().compiles())) {
    return unrolled(turns.number(), std::move(state), turn);
  }
  std::vector<TensorType> parameters{{DType::I64}, {DType::Bool}};
  for (const Val& value : state) parameters.push_back({value.type(), value.shape()});
  op::Loop loop{.carried = std::ssize(state)};
  Body body = lower_body(parameters, [&](const Vals& arguments) {
    Vals results = turn(arguments[0], {arguments.begin() + 2, arguments.end()});
    for (size_t i = 0; i < results.size(); ++i) {
      if (i < state.size()) results[i] = reshape(results[i], state[i].shape());
      loop.shapes.push_back(i < state.size() ? state[i].shape() : joined({turns}, results[i].shape()));
    }
    results.insert(results.begin(), scalar(1, DType::Bool));
    return results;
  });
  loop.body = body.region();
  state.insert(state.begin(), {as_data(turns), scalar(1, DType::Bool)});
  state.insert(state.end(), body.captured.begin(), body.captured.end());
  return emit_all(loop, state);
}

}  // namespace pn::importer
