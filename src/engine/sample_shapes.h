// The shapes of the samples in the user's arrays. An array may be one sample, one entry of a batch, or a stack.
#pragma once

#include "accuracy/samples.h"
#include "onnx/declaration.h"
#include "runtime/solver.h"

namespace pn::engine {

/// Those of each file or given sample, where a stack counts as samples with a batch of 1. Empty for pictures.
std::vector<InputShapes> shapes_in_data(const std::vector<importer::Declaration>& inputs,
                                        const accuracy::SampleOptions& samples, bool all_are_stacks);

/// For SampleOptions::shapes_for: a sample keeps its own shape if a profile takes that, and a stack is cut into the
/// first profile's typical batches.
accuracy::ShapeChooser shape_chooser(const std::vector<importer::Declaration>& inputs, std::vector<Solver> profiles);
/// The same for an engine that has been built. Empty if it has one shape, or format 1.
accuracy::ShapeChooser shape_chooser(const Engine& engine);

}  // namespace pn::engine
