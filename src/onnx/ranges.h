// Lowers a model once for a whole range of input shapes, and finds which of them it can take.
#pragma once

#include "onnx/import.h"

namespace pn::importer {

struct InputRange {
  Shape min, opt, max;
};

/// One range for each of the model's inputs. In the graph, each extent of an input is a number or a * symbol + b, with
/// symbols indexed from 0. Dimensions that must be equal share a symbol, those that the weights fix are numbers, "a
/// multiple of 32" is 32 * symbol, and bounds are narrowed to what the model takes. What else it needs stays among the
/// graph's conditions, which hold at the typical sizes: those are `opt`, or the nearest that the model takes.
/// Throws Error, with what would be accepted, if it takes nothing in the range.
Graph lower_over(const Model& model, const std::vector<InputRange>& ranges);

}  // namespace pn::importer
