// The units that a product's kernel can take along: a gate before it, and a norm or work on single heads after it.
#include <algorithm>

#include "cuda/tactics/product/heads.h"

namespace pn::cuda {
namespace {

const Knob kDeferNorms({.name = "cuda:defer_norms",
                        .is_structural = true,
                        .help = "Give a norm between products no kernel: the one before it adds up the rows' moments, "
                                "and those after it apply them."});

/// Instructions for each element, in the kernel itself or in those that read its result.
constexpr int64_t kWorkOfMoments = 3, kWorkOfHeadLayer = 4;

std::optional<Product> with_gate(const Context& context, const Product& gate, const Unit& next) {
  const Graph& graph = context.graph;
  std::optional<Product> product = next.anchor->as<op::MatMul>() ? Product::of(context, next) : std::nullopt;
  if (!product || !gates(context, *gate.unit, next) || !reads_only_channel_constants(graph, gate) ||
      graph[gate.unit->result].shape != graph[next.result].shape) {
    return std::nullopt;
  }
  product->gate = std::make_shared<const Product>(gate);
  product->operand_size -= gate.result_size;
  product->epilogue_work += gate.epilogue_work - 3;
  return product;
}

/// Whether only products read these rows: as their input, or in their epilogue.
bool feeds_only_products(const Context& context, ValueId rows) {
  const Graph& graph = context.graph;
  const auto suits = [&](NodeId id) {
    const Node& reader = graph.nodes[id];
    const ValueId result = reader.outputs[0];
    if (context.units.lazy(result)) return context.same_rows(result) != result && feeds_only_products(context, result);
    if (reader.as<op::MatMul>()) {
      const Value& weights = graph[reader.inputs[1]];
      return weights.constant && weights.rank() == 2 && weights.type == graph[rows].type;
    }
    const int64_t position = context.units.ready_after(result);
    if (!reader.as<op::Map>() || position < 0) return false;
    return context.units.all()[position].anchor->as<op::MatMul>() && graph[result].shape == graph[rows].shape;
  };
  return !context.uses.is_output(rows) && std::ranges::all_of(context.uses.readers(rows), suits);
}

std::optional<Product> with_norm(const Context& context, Product product, const Unit& next) {
  const auto* norm = next.anchor->as<op::Normalize>();
  const Value &rows = context.graph[product.unit->result], &result = context.graph[next.result];
  if (norm == nullptr || next.epilogue != nullptr || norm->first_axis != result.rank() - 1 ||
      context.same_rows(next.anchor->inputs[0]) != product.unit->result || rows.quantization ||
      size_of(rows.type) != 2 || result.type != rows.type || !feeds_only_products(context, next.result) ||
      !context.choices.on(kDeferNorms)) {
    return std::nullopt;
  }
  product.defers_norm = true;
  product.epilogue_work += kWorkOfMoments;
  return product;
}

std::optional<Product> with_heads(const Context& context, Product product, int64_t position) {
  if (!reads_only_channel_constants(context.graph, product)) return std::nullopt;
  std::optional<HeadLayers> heads = HeadLayers::after(context, position);
  if (!heads) return std::nullopt;
  product.epilogue_work += kWorkOfHeadLayer * std::ssize(heads->layers);
  product.heads = std::make_shared<const HeadLayers>(std::move(*heads));
  return product;
}

}  // namespace

bool gates(const Context& context, const Unit& first, const Unit& second) {
  const NodeId reader = context.uses.only_reader(first.result);
  const auto type_of = [&](const Unit& unit) { return context.graph[unit.anchor->inputs[1]].type; };
  return second.anchor->inputs[0] == first.anchor->inputs[0] && reader != kNone &&
         &context.graph.nodes[reader] == second.epilogue && type_of(first) == type_of(second);
}

std::vector<Product> Product::starting_at(const Context& context, int64_t position) {
  const std::vector<Unit>& units = context.units.all();
  const std::optional<Product> alone = of(context, units[position]);
  if (!alone) return {};
  std::vector<Product> products{*alone};
  if (alone->is_convolution || position + 1 == std::ssize(units)) return products;
  const Unit& next = units[position + 1];
  for (const auto& run :
       {with_gate(context, *alone, next), with_norm(context, *alone, next), with_heads(context, *alone, position)}) {
    if (run) products.push_back(*run);
  }
  return products;
}

}  // namespace pn::cuda
