// States branches, loops and measured sizes. A region is stated by a function of its graph and its inputs.
#pragma once

#include "support/net.h"

namespace pn::test {

using Values = std::vector<ValueId>;
using RegionBody = std::function<Values(Net&, const Values&)>;

inline op::Region region_of(Net& net, const std::vector<TensorType>& types, const RegionBody& body) {
  Net inner = net.inner();
  Values inputs;
  for (const TensorType& type : types) inputs.push_back(inner.input(type.shape, type.type));
  for (const ValueId output : body(inner, inputs)) inner.output(output);
  inner.tidy();
  return {std::make_shared<const Graph>(inner)};
}

inline std::vector<TensorType> types_of(const Net& net, const Values& values) {
  std::vector<TensorType> types;
  for (const ValueId value : values) types.push_back({net[value].type, net.sizes(value)});
  return types;
}

/// The first output. The others follow it.
inline ValueId branch(Net& net, ValueId condition, Values operands, const RegionBody& then,
                      const RegionBody& otherwise) {
  op::If node{region_of(net, types_of(net, operands), then), region_of(net, types_of(net, operands), otherwise)};
  const std::vector<SizedPort> others = node.otherwise.graph->sized_outputs();
  for (const SizedPort& port : node.then.graph->sized_outputs()) {
    const Sizes& other = others[node.shapes.size()].shape;
    Sizes& shape = node.shapes.emplace_back(port.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == other[axis]) continue;
      shape[axis] = node.defines.emplace_back(
          net.open(std::min(shape[axis].low(), other[axis].low()), std::max(shape[axis].high(), other[axis].high())));
    }
  }
  operands.insert(operands.begin(), condition);
  return net.add(std::move(node), operands);
}

struct LoopForm {
  ValueId trips = kNone;
  Values carried, others;
  int64_t growing_axis = -1;  // Of the first carried value.
  int64_t least = 1;          // For that extent.
  int64_t most = 64;          // For that extent, and for the trips.
};

/// The body takes (trip, true, carried..., others...), and gives (whether to go on, carried..., collected...).
inline ValueId loop(Net& net, const LoopForm& form, const RegionBody& body) {
  Values operands{form.trips, net.scalar(1, DType::Bool)};
  for (const Values* more : {&form.carried, &form.others}) operands.insert(operands.end(), more->begin(), more->end());
  std::vector<TensorType> types = types_of(net, operands);
  op::Loop node{.carried = std::ssize(form.carried)};
  if (form.growing_axis >= 0) {
    Size& extent = types[2].shape[form.growing_axis];
    extent = node.defines.emplace_back(net.open(form.least, form.most));
  }
  node.body = region_of(net, types, body);
  const std::vector<SizedPort> results = node.body.graph->sized_outputs();
  for (int64_t i = 0; i < node.carried; ++i) node.shapes.push_back(types[i + 2].shape);
  if (std::ssize(results) > node.carried + 1) node.defines.push_back(net.open(0, form.most));
  for (size_t i = node.carried + 1; i < results.size(); ++i) {
    Sizes& shape = node.shapes.emplace_back(results[i].shape);
    shape.insert(shape.begin(), node.defines.back());
  }
  return net.add(std::move(node), operands);
}

/// The rows of `x` for which `keep`, a list of truth values, holds.
inline ValueId kept_rows(Net& net, ValueId x, ValueId keep) {
  const ValueId positions = net.add(op::Positions{}, {keep});
  const Size count = net.open(0, net.sizes(keep)[0].high());
  net.add(op::Measure{count, net.sizes(keep)[0]}, {positions + 1});
  return net.add(op::Gather{0}, {x, net.slice(positions, 0, 0, count)});
}

/// An int64 scalar.
inline ValueId size_as_value(Net& net, const Size& size) { return net.reshape(net.add(op::Count{size, 1, 1}, {}), {}); }

}  // namespace pn::test
