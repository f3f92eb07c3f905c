// Zeros padded round a convolution's input become the convolution's own padding.
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace pn::passes {
namespace {

const Knob kFoldPads({.name = "fold_pads", .help = "Let a convolution do the zero padding that comes before it."});

ValueId fold_pad(Rewriter& graph, const Node& node) {
  const Node* padding = node.as<op::Conv>() ? graph.made_by<op::Pad>(node.inputs[0]) : nullptr;
  if (!padding) return kNone;
  const Sizes& unpadded = graph.shape(padding->inputs[0]);
  if (unpadded[0] == 0 || !surely_less(0, Sizes(unpadded.begin() + 1, unpadded.end()).count())) return kNone;
  const op::Pad& pad = *padding->as<op::Pad>();
  if (pad.value != 0 || !pad.before.are_numbers() || !pad.after.are_numbers()) return kNone;
  if (pad.before[0] + pad.before[1] + pad.after[0] + pad.after[1] != 0) return kNone;
  op::Conv conv = *node.as<op::Conv>();
  for (size_t axis = 2; axis < pad.before.size(); ++axis) {
    conv.window.pad_before[axis - 2] += pad.before[axis].number();
    conv.window.pad_after[axis - 2] += pad.after[axis].number();
  }
  return graph.add(std::move(conv), {padding->inputs[0], node.inputs[1], node.inputs[2]});
}

}  // namespace

bool fold_pads(Graph& graph, Choices& choices) {
  return choices.on(kFoldPads) && Rewriter::sweep(graph, "padded", fold_pad);
}

}  // namespace pn::passes
