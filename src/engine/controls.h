// Inputs that steer a model, such as a flag that picks a branch or a ratio that sets a size. Made-up values may not do.
#pragma once

#include "runtime/engine.h"

namespace pn::engine {

/// Values to try for them, the likeliest to be valid first: those that the graph compares them with, and then a few
/// plain ones. One of the settings is empty, which leaves every input as it is; without control flow it is the only
/// one.
std::vector<Examples> control_settings(const Graph& graph);

/// The same for made-up samples. A speech model's length follows its speed, of which noise would make minutes.
std::vector<Examples> made_up_settings(const Graph& graph);

/// What an engine keeps of a real sample, so that it can be timed without one.
Examples examples_from(const Graph& graph, const std::vector<Tensor>& sample);

/// `inputs`, with each that has an example filled from that.
std::vector<Tensor> with_examples(std::vector<Tensor> inputs, const Examples& examples);

}  // namespace pn::engine
