// Pre- and post-processing as graphs, which a back end compiles like any model. They compute what
// Preprocessing::write and Head::decode compute on the host.
#pragma once

#include "graph/graph.h"
#include "vision/head.h"

namespace pn::detector {

/// From the pixels (uint8) and the tables (int32) of a batch of Packings to the model's input.
Graph preprocessing_graph(const vision::Preprocessing& preprocessing, const Port& input);

/// From a head that needs suppression to the rows of an end-to-end head. Suppressed rows have a negative score.
Graph decoding_graph(const vision::Head& head, const Port& output, float max_overlap);

}  // namespace pn::detector
