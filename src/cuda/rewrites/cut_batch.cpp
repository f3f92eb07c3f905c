#include <algorithm>

#include "cuda/rewrites/editing.h"
#include "cuda/rewrites/rewrites.h"
#include "graph/batch.h"

namespace pn::cuda {

std::optional<Graph> cut_batch(const Graph& graph, int64_t parts, int64_t least_bytes) {
  const auto is_large = [&](const Node& node) {
    const Value& result = graph[node.outputs[0]];
    return result.count().typical() * size_of(result.type) >= least_bytes;
  };
  const auto end = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), is_large).base();
  Graph cut = graph;
  std::unordered_map<ValueId, std::vector<ValueId>> pieces;
  const auto piece_of = [&](ValueId whole, int64_t index) {
    std::vector<ValueId>& known = pieces[whole];
    const Value& value = graph[whole];
    op::Slice slice{Sizes(value.rank()), Shape(value.rank(), 1), value.shape};
    slice.shape[0] = value.shape[0] / parts;
    for (auto part = std::ssize(known); part < parts; ++part) {
      slice.starts[0] = slice.shape[0] * part;
      known.push_back(value.constant ? cut.add_constant(batch_part(*value.constant, part, parts))
                                     : cut.add(slice, {whole}));
      store_as(cut, known.back(), whole);
    }
    return known[index];
  };
  bool has_layers = false;
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    const std::optional<std::vector<bool>> in_parts = inputs_in_parts(graph, *node, parts);
    // Past the last large tensor, only what reads one or finishes a layer still goes in parts.
    const auto goes_on = [&](ValueId input) {
      return pieces.contains(input) &&
             (node->as<op::Map>() || graph[input].count().typical() * size_of(graph[input].type) >= least_bytes);
    };
    if (!in_parts || (node >= end && std::ranges::none_of(node->inputs, goes_on))) continue;
    has_layers = has_layers || node->as<op::Conv>() || node->as<op::MatMul>();
    for (int64_t part = 0; part < parts; ++part) {
      std::vector<ValueId> operands = node->inputs;
      for (size_t i = 0; i < operands.size(); ++i)
        operands[i] = (*in_parts)[i] ? piece_of(operands[i], part) : operands[i];
      ValueId result = cut.add(for_one_part(node->op, parts), operands, fmt::format("{}/part{}", node->name, part));
      for (const ValueId output : node->outputs) {
        store_as(cut, result, output);
        pieces[output].push_back(result++);
      }
    }
    for (const ValueId output : node->outputs) {
      const ValueId joined = cut.add(op::Concat{0}, pieces[output], node->name + "/joined");
      store_as(cut, joined, output);
      cut.replace(output, joined);
    }
  }
  if (!has_layers) return std::nullopt;
  cut.tidy();
  return cut;
}

}  // namespace pn::cuda
