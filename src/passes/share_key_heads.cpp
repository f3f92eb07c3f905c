// Where several query heads share a head of keys, exporters repeat the keys and values. A decoder has few queries, so
// repeating and reading those is most of its attention's time. The group's queries become rows of one head instead.
#include <algorithm>

#include "graph/fit.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kShareKeyHeads({.name = "cpu:share_key_heads",
                           .help = "Let a decoder's grouped query heads read their keys and values once."});

/// With more, the mask costs more to repeat than the keys.
constexpr int64_t kMostTypicalQueries = 8;

/// The [B, H, 1, T, D] of which these heads are repeats, or kNone.
ValueId distinct_heads(const Rewriter& graph, ValueId heads) {
  const Node* reshape = graph.made_by<op::Reshape>(heads);
  const Node* broadcast = reshape ? graph.made_by<op::Broadcast>(reshape->inputs[0]) : nullptr;
  if (!broadcast) return kNone;
  Sizes grouped = graph.shape(reshape->inputs[0]);
  if (grouped.size() != 5 || !grouped[1].is_number() || !grouped[2].is_number() ||
      graph.shape(heads) != Sizes{grouped[0], grouped[1] * grouped[2], grouped[3], grouped[4]}) {
    return kNone;
  }
  grouped[2] = 1;
  return with_rank(graph.shape(broadcast->inputs[0]), 5) == grouped ? broadcast->inputs[0] : kNone;
}

ValueId share_heads(Rewriter& graph, const Node& node) {
  const Sizes queries = graph.shape(node.inputs[0]);
  const ValueId keys = distinct_heads(graph, node.inputs[1]);
  const ValueId values = distinct_heads(graph, node.inputs[2]);
  if (keys == kNone || values == kNone || queries[2].typical() > kMostTypicalQueries) return kNone;
  const Size heads = with_rank(graph.shape(keys), 5)[1];
  if (heads == 0 || heads == queries[1] || heads != with_rank(graph.shape(values), 5)[1]) return kNone;
  const Size group = queries[1] / heads;

  std::vector<ValueId> operands{graph.reshape(node.inputs[0], {queries[0], heads, group * queries[2], queries[3]})};
  for (const ValueId shared : {keys, values}) {
    const Sizes shape = with_rank(graph.shape(shared), 5);
    operands.push_back(graph.reshape(shared, {shape[0], heads, shape[3], shape[4]}));
  }
  if (node.inputs.size() > 3) {
    const Sizes shape = with_rank(graph.shape(node.inputs[3]), 4);
    ValueId mask = graph.reshape(node.inputs[3], shape);
    if (shape[1] != 1 || shape[2] != 1) {
      const Size mask_heads = shape[1] == 1 ? Size(1) : heads;
      mask = graph.broadcast(mask, {shape[0], mask_heads * group, queries[2], shape[3]});
      mask = graph.reshape(mask, {shape[0], mask_heads, group * queries[2], shape[3]});
    }
    operands.push_back(mask);
  }
  const Sizes result = graph.shape(node.outputs[0]);
  return graph.reshape(graph.add(node.op, std::move(operands)), result);
}

}  // namespace

bool share_key_heads(Graph& graph, Choices& choices) {
  const auto is_attention = [](const Node& node) { return node.as<op::Attention>() != nullptr; };
  return std::ranges::any_of(graph.nodes, is_attention) && choices.on(kShareKeyHeads) &&
         Rewriter::sweep(graph, "shared", [&](Rewriter& rewriter, const Node& node) {
           return is_attention(node) && fits_unconditionally(graph, node) ? share_heads(rewriter, node) : kNone;
         });
}

}  // namespace pn::passes
