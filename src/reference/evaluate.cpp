// Runs a graph: gives its symbols their values, follows its regions, and rounds each result to its storage.
#include "reference/evaluate.h"

#include "base/progress.h"
#include "graph/symbols.h"
#include "reference/elements.h"
#include "reference/loop_watch.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

/// Gives each element's scale in turn.
Walk scale_positions(const Shape& shape, const Quantization& quantization) {
  Shape strides(shape.size());
  if (quantization.scales.size() > 1) strides[quantization.axis] = 1;
  return {shape, strides};
}

Tensor to_numbers(const Tensor& stored, const Value& value) {
  if (!value.quantization) return stored;
  const Quantization& quantization = *value.quantization;
  Tensor numbers(DType::F32, stored.shape());
  Walk scales = scale_positions(stored.shape(), quantization);
  for (int64_t i = 0; i < numbers.count(); ++i) {
    store(numbers, i, (stored.real(i) - quantization.zero_point) * quantization.scales[scales.next()]);
  }
  return numbers;
}

Tensor to_storage(const Tensor& numbers, const Value& value) {
  if (!value.quantization) return numbers.converted(value.type);
  const Quantization& quantization = *value.quantization;
  Tensor stored(value.type, numbers.shape());
  Walk scales = scale_positions(stored.shape(), quantization);
  for (int64_t i = 0; i < stored.count(); ++i) {
    const float steps = static_cast<float>(numbers.real(i)) / quantization.scales[scales.next()];
    stored.set_real(i, double{is_float(value.type) ? steps : std::nearbyint(steps)} + quantization.zero_point);
  }
  return stored;
}

/// A product multiplies in the type of its second input, so the first is rounded to that type too.
void round_to_multiplier(const Graph& graph, const Node& node, Tensor& first) {
  if (!node.as<op::Conv>() && !node.as<op::ConvTranspose>() && !node.as<op::MatMul>() && !node.as<op::PackedMatMul>())
    return;
  const DType type = graph[node.inputs[1]].logical_type();
  if (type == DType::F16 || type == DType::BF16) first = first.converted(type);
}

/// The parts on a new first axis.
Tensor stacked(const Tensors& parts) {
  Tensors rows;
  for (const Tensor& part : parts) {
    Shape shape = part.shape();
    shape.insert(shape.begin(), 1);
    rows.push_back(part.reshaped(shape));
  }
  return evaluate(op::Concat{0}, rows)[0];
}

class Evaluation {
 public:
  explicit Evaluation(SymbolValues given) : symbols_(given.begin(), given.end()) {}

  Tensors run(const Graph& graph, const Tensors& inputs, const Observer& observer = {}) {
    if (inputs.size() != graph.inputs.size()) {
      fail("The graph has {} inputs, not {}.", graph.inputs.size(), inputs.size());
    }
    for (const Node& node : graph.nodes) forget(symbols_defined_by(node.op));
    // An extent such as s0 + s1 can only be compared once the other inputs have been seen.
    for (size_t i = 0; i < inputs.size(); ++i) {
      solve_sizes(graph[graph.inputs[i].value].shape, inputs[i].shape(), symbols_);
    }
    const Uses uses(graph);
    Tensors stored(graph.values.size());
    const auto read = [&](ValueId id) { return graph[id].constant.value_or(stored[id]); };
    const auto write = [&](ValueId id, Tensor tensor) {
      stored[id] = std::move(tensor);
      if (observer) observer(id, to_numbers(stored[id], graph[id]));
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      write(graph.inputs[i].value, checked_input(inputs[i], graph[graph.inputs[i].value]));
    }
    check(graph.conditions);
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      check_stop();
      const Node& node = graph.nodes[id];
      Tensors operands;
      for (const ValueId input : node.inputs) operands.push_back(to_numbers(read(input), graph[input]));
      if (!operands.empty()) round_to_multiplier(graph, node, operands[0]);
      const Tensors results = run(node, std::move(operands));
      if (!symbols_defined_by(node.op).empty()) check(graph.conditions);
      for (size_t i = 0; i < results.size(); ++i) {
        write(node.outputs[i], to_storage(results[i], graph[node.outputs[i]]));
      }
      for (const ValueId input : node.inputs) {
        if (uses.readers(input).back() == id && !uses.is_output(input)) stored[input] = {};
      }
    }
    Tensors outputs;
    for (const Terminal& output : graph.outputs) outputs.push_back(read(output.value));
    return outputs;
  }

 private:
  [[nodiscard]] bool is_known(const Size& size) const {
    return std::ranges::all_of(size.symbols(), [&](const Symbol& symbol) {
      return symbol.index < std::ssize(symbols_) && symbols_[symbol.index] != kUnsolved;
    });
  }

  [[nodiscard]] int64_t value_of(const Size& size) const {
    if (!is_known(size)) fail("The inputs do not give the size {}.", size);
    return size.at(symbols_);
  }

  void forget(const Sizes& defined) {
    for (const Size& size : defined) {
      for (const Symbol& symbol : size.symbols()) {
        if (symbol.index < std::ssize(symbols_)) symbols_[symbol.index] = kUnsolved;
      }
    }
  }

  void check(const std::vector<Condition>& conditions) const {
    for (const Condition& condition : conditions) {
      if (is_known(condition.left) && is_known(condition.right) && !condition.holds_at(symbols_)) {
        fail("The model cannot run at these sizes: {}.", condition.reason);
      }
    }
  }

  Tensor checked_input(const Tensor& given, const Value& value) {
    if (!solve_sizes(value.shape, given.shape(), symbols_) ||
        (given.type() != value.type && !(is_float(given.type()) && is_float(value.type)))) {
      fail("The input '{}' must be {} {}, not {} {}.", value.name, name_of(value.type), shape_text(value.shape),
           name_of(given.type()), shape_text(given.shape()));
    }
    return given.converted(value.type);
  }

  Tensors run(const Node& node, Tensors operands) {
    if (const auto* measure = node.as<op::Measure>()) {
      const int64_t size = operands[0].integer(0);
      if (const int64_t limit = std::min(value_of(measure->limit), measure->symbol.high());
          size > limit || !solve_sizes(Sizes(1, measure->symbol), {size}, symbols_)) {
        fail("The size that '{}' gives is {}, but must be from {} to {}.", node.name, size, measure->symbol.low(),
             limit);
      }
      return operands;
    }
    if (const auto* branch = node.as<op::If>()) {
      const op::Region& taken = operands[0].integer(0) != 0 ? branch->then : branch->otherwise;
      return measured(node, branch->shapes, run(*taken.graph, {operands.begin() + 1, operands.end()}));
    }
    if (const auto* loop = node.as<op::Loop>()) return run_loop(node, *loop, std::move(operands));
    Op fixed = node.op;
    for_each_size(fixed, [&](Size& size) { size = value_of(size); });
    return compute_unrounded(fixed, std::move(operands));
  }

  Tensors run_loop(const Node& node, const op::Loop& loop, Tensors operands) {
    const Graph& body = *loop.body.graph;
    const int64_t trips = operands[0].integer(0);
    std::vector<Tensors> collected(loop.shapes.size() - loop.carried);
    const LoopWatch watch;
    for (int64_t trip = 0; trip < trips && operands[1].integer(0) != 0; ++trip) {
      watch.check(node.name, trip, trips);
      forget(loop.defines);
      operands[0] = Tensor::from_integers({}, {trip});
      const Tensors results = run(body, operands);
      std::copy_n(results.begin(), loop.carried + 1, operands.begin() + 1);
      for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(results[loop.carried + 1 + i]);
    }
    forget(loop.defines);
    Tensors results(operands.begin() + 2, operands.begin() + 2 + loop.carried);
    results = measured(node, loop.shapes, std::move(results));
    for (const Tensors& parts : collected) {
      Shape empty;
      for (const Size& extent : loop.shapes[results.size()]) {
        empty.push_back(empty.empty() ? 0 : is_known(extent) ? value_of(extent) : extent.low());
      }
      const DType type = body[body.outputs[results.size() + 1].value].type;
      results.push_back(parts.empty() ? Tensor(type, empty) : stacked(parts));
    }
    return measured(node, loop.shapes, std::move(results));
  }

  /// Gives the symbols in `shapes` the values that the results show.
  Tensors measured(const Node& node, const std::vector<Sizes>& shapes, Tensors results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (!solve_sizes(shapes[i], results[i].shape(), symbols_)) {
        fail("'{}' gives {} where {} is needed.", node.name, shape_text(results[i].shape()), shapes[i].text());
      }
    }
    return results;
  }

  std::vector<int64_t> symbols_;
};

}  // namespace

Tensors evaluate(const Graph& graph, const Tensors& inputs, const Observer& observer, SymbolValues given) {
  return Evaluation(given).run(graph, graph.with_fallbacks(inputs), observer);
}

}  // namespace pn::reference
