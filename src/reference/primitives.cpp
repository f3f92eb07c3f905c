// Widens one primitive's operands to the numbers that it computes with.
#include "reference/primitives.h"

#include <algorithm>

#include "reference/evaluate.h"

namespace pn::reference {
namespace {

DType widened(DType type) { return is_float(type) && type != DType::F64 ? DType::F32 : type; }

std::vector<TensorType> result_types(const Op& op, const Tensors& inputs) {
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) types.push_back({input.type(), input.shape()});
  return infer_outputs(op, types);
}

}  // namespace

Tensors compute_unrounded(const Op& op, Tensors inputs) {
  const std::vector<TensorType> types = result_types(op, inputs);
  if (std::ranges::all_of(types, [](const TensorType& type) { return type.shape.count() == 0; })) {
    Tensors results;
    for (const TensorType& type : types) results.emplace_back(type.type, type.shape.numbers());
    return results;
  }
  Result first{types[0].type, types[0].shape.numbers()};
  if (!is_view(op) && !std::holds_alternative<op::Gather>(op) && !std::holds_alternative<op::GatherElements>(op)) {
    for (Tensor& input : inputs) input = input.converted(widened(input.type()));
    first.type = widened(first.type);
  }
  return std::visit(
      [&](const auto& primitive) -> Tensors {
        if constexpr (requires { compute(primitive, inputs, first); }) {
          return Tensors{compute(primitive, inputs, first)};
        } else {
          PN_BUG("{} can only be evaluated within a graph", primitive.kName);
        }
      },
      op);
}

Tensors evaluate(const Op& op, const Tensors& inputs) {
  Tensors results = compute_unrounded(op, inputs);
  const std::vector<TensorType> types = result_types(op, inputs);
  for (size_t i = 0; i < results.size(); ++i) results[i] = results[i].converted(types[i].type);
  return results;
}

bool stands_alone(const Op& op) {
  if (std::holds_alternative<op::Measure>(op) || std::holds_alternative<op::If>(op) ||
      std::holds_alternative<op::Loop>(op)) {
    return false;
  }
  bool fixed = true;
  for_each_size(const_cast<Op&>(op), [&](const Size& size) { fixed = fixed && size.is_number(); });
  return fixed;
}

}  // namespace pn::reference
