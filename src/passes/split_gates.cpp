// A gated layer whose two halves come from one product becomes two products, which one kernel can then compute side by
// side without storing either:
//
//   f((x W + b)[:H]) * (x W + b)[H:] = f(x W1 + b1) * (x W2 + b2)
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kSplitGates({.name = "cuda:split_gates", .help = "Make two products of one whose halves gate each other."});

/// A factor of the gate: one half of the last axis of `whole`, perhaps after an activation.
struct GateFactor {
  const Node *activation = nullptr, *slice = nullptr;
  ValueId whole = kNone;
};

std::optional<GateFactor> as_gate_factor(const Rewriter& graph, ValueId value) {
  const Node* map = graph.made_by<op::Map>(value);
  if (!graph.used_once(value) || (map && map->inputs.size() != 1)) return std::nullopt;
  const ValueId half = map ? map->inputs[0] : value;
  const Node* slice = graph.made_by<op::Slice>(half);
  if (!slice || !graph.used_once(half) || graph[half].rank() < 2) return std::nullopt;
  Sizes doubled = graph.shape(half);
  doubled.back() *= 2;
  const op::Slice& form = *slice->as<op::Slice>();
  const bool is_half = doubled == graph.shape(slice->inputs[0]) && form.starts.back().is_number() &&
                       form.steps == Shape(form.steps.size(), 1);
  return is_half ? std::optional(GateFactor{map, slice, slice->inputs[0]}) : std::nullopt;
}

ValueId split_gate(Rewriter& graph, const Node& node) {
  if (function_of(node) != Fn::Mul) return kNone;
  const auto first = as_gate_factor(graph, node.inputs[0]), second = as_gate_factor(graph, node.inputs[1]);
  if (!first || !second || first->whole != second->whole || graph.uses(first->whole) != 2) return kNone;
  ValueId sums = first->whole, bias = kNone;
  if (const Node* add = graph.made_by(sums, Fn::Add)) {
    const int side = graph.constant(add->inputs[1]) ? 0 : 1;
    bias = add->inputs[1 - side];
    sums = add->inputs[side];
    if (!graph.constant(bias) || graph.shape(bias) != Sizes{graph.shape(first->whole).back()} ||
        !graph.used_once(sums) || graph.shape(sums) != graph.shape(first->whole)) {
      return kNone;
    }
  }
  const Node* product = graph.made_by<op::MatMul>(sums);
  if (!product || !graph.constant(product->inputs[1]) || graph[product->inputs[1]].rank() != 2) return kNone;
  std::vector<ValueId> factors;
  for (const GateFactor& factor : {*first, *second}) {
    const op::Slice& half = *factor.slice->as<op::Slice>();
    const auto half_of = [&](ValueId all) { return graph.columns_of(all, half.starts.back(), half.shape.back()); };
    const std::string name = factors.empty() ? product->name : product->name + "/Second";
    ValueId value = graph.add(product->op, {product->inputs[0], half_of(product->inputs[1])}, name);
    if (bias != kNone) value = graph.apply(Fn::Add, {value, half_of(bias)});
    factors.push_back(factor.activation ? graph.add(factor.activation->op, {value}) : value);
  }
  return graph.apply(Fn::Mul, factors);
}

}  // namespace

bool split_gates(Graph& graph, Choices& choices) {
  return choices.on(kSplitGates) && Rewriter::sweep(graph, "gate", split_gate);
}

}  // namespace pn::passes
