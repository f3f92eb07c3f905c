// Computes once what the model computes twice from the same operands.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kShareSubexpressions({.name = "share_subexpressions",
                                 .help = "Compute once what the model computes several times."});

/// Small constants are compared by content: exporters write a new one for each use.
std::string computation_key(const Rewriter& graph, const Node& node) {
  constexpr int64_t kSmall = 16;
  Writer key;
  key(node.op);
  for (const ValueId input : node.inputs) {
    const Tensor* tensor = graph.constant(input);
    if (tensor && tensor->count() <= kSmall) {
      key(kNone, *tensor);
    } else {
      key(input);
    }
  }
  return key.take();
}

}  // namespace

bool share_subexpressions(Graph& graph, Choices& choices) {
  if (!choices.on(kShareSubexpressions)) return false;
  std::unordered_map<std::string, const Node*> seen;
  return Rewriter::sweep(graph, "shared", [&](Rewriter& rewriter, const Node& node) {
    const Node* first = seen.emplace(computation_key(rewriter, node), &node).first->second;
    if (first == &node || rewriter[first->outputs[0]].type != rewriter[node.outputs[0]].type) return kNone;
    for (size_t i = 0; i < node.outputs.size(); ++i) rewriter.replace(node.outputs[i], first->outputs[i]);
    return kNone;
  });
}

}  // namespace pn::passes
