// Widens what is stored to the numbers that primitives compute with, and rounds the results to their storage.
#include "reference/evaluate.h"

#include "base/progress.h"
#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

DType widened(DType type) { return is_float(type) && type != DType::F64 ? DType::F32 : type; }

std::vector<TensorType> result_types(const Op& op, const Tensors& inputs) {
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) types.push_back({input.type(), input.shape()});
  return infer_outputs(op, types);
}

/// Leaves narrow floats in FP32, unless it only moves them.
Tensors compute_unrounded(const Op& op, Tensors inputs) {
  std::vector<TensorType> types = result_types(op, inputs);
  Tensors results;
  if (element_count(types[0].shape) == 0) {
    for (const TensorType& type : types) results.emplace_back(type.type, type.shape);
    return results;
  }
  if (!is_view(op) && !std::holds_alternative<op::Gather>(op) && !std::holds_alternative<op::GatherElements>(op)) {
    for (Tensor& input : inputs) input = input.converted(widened(input.type()));
    types[0].type = widened(types[0].type);
  }
  return std::visit([&](const auto& primitive) { return Tensors{compute(primitive, inputs, types[0])}; }, op);
}

/// Gives each element's scale in turn.
Walk scale_positions(const Value& value, const Quantization& quantization) {
  Shape strides(value.shape.size());
  if (quantization.scales.size() > 1) strides[quantization.axis] = 1;
  return {value.shape, strides};
}

Tensor to_numbers(const Tensor& stored, const Value& value) {
  if (!value.quantization) return stored;
  const Quantization& quantization = *value.quantization;
  Tensor numbers(DType::F32, value.shape);
  Walk scales = scale_positions(value, quantization);
  for (int64_t i = 0; i < numbers.count(); ++i) {
    store(numbers, i, (stored.real(i) - quantization.zero_point) * quantization.scales[scales.next()]);
  }
  return numbers;
}

Tensor to_storage(const Tensor& numbers, const Value& value) {
  if (!value.quantization) return numbers.converted(value.type);
  const Quantization& quantization = *value.quantization;
  Tensor stored(value.type, value.shape);
  Walk scales = scale_positions(value, quantization);
  for (int64_t i = 0; i < stored.count(); ++i) {
    const float steps = static_cast<float>(numbers.real(i)) / quantization.scales[scales.next()];
    stored.set_real(i, double{is_float(value.type) ? steps : std::nearbyint(steps)} + quantization.zero_point);
  }
  return stored;
}

/// A product multiplies in the type of its second input, so the first is rounded to that type too.
void round_to_multiplier(const Graph& graph, const Node& node, Tensor& first) {
  if (!node.as<op::Conv>() && !node.as<op::ConvTranspose>() && !node.as<op::MatMul>()) return;
  const DType type = graph[node.inputs[1]].logical_type();
  if (type == DType::F16 || type == DType::BF16) first = first.converted(type);
}

Tensor checked_input(const Tensor& given, const Value& value) {
  if (given.shape() != value.shape ||
      (given.type() != value.type && !(is_float(given.type()) && is_float(value.type)))) {
    fail("The input '{}' must be {} {}, not {} {}.", value.name, name_of(value.type), shape_text(value.shape),
         name_of(given.type()), shape_text(given.shape()));
  }
  return given.converted(value.type);
}

}  // namespace

Tensors evaluate(const Op& op, const Tensors& inputs) {
  Tensors results = compute_unrounded(op, inputs);
  results[0] = results[0].converted(result_types(op, inputs)[0].type);
  return results;
}

Tensors evaluate(const Graph& graph, const Tensors& inputs, const Observer& observer) {
  if (inputs.size() != graph.inputs.size())
    fail("The graph has {} inputs, not {}.", graph.inputs.size(), inputs.size());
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
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    check_stop();
    const Node& node = graph.nodes[id];
    Tensors operands;
    for (const ValueId input : node.inputs) operands.push_back(to_numbers(read(input), graph[input]));
    round_to_multiplier(graph, node, operands[0]);
    const Tensors results = compute_unrounded(node.op, std::move(operands));
    for (size_t i = 0; i < results.size(); ++i) write(node.outputs[i], to_storage(results[i], graph[node.outputs[i]]));
    for (const ValueId input : node.inputs) {
      if (uses.readers(input).back() == id && !uses.is_output(input)) stored[input] = {};
    }
  }
  Tensors outputs;
  for (const Terminal& output : graph.outputs) outputs.push_back(read(output.value));
  return outputs;
}

}  // namespace pn::reference
