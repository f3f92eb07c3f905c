// Pre- and post-processing as graphs, which a back end compiles like any model. They compute what
// Preprocessing::write and Head::decode compute on the host.
#pragma once

#include "graph/graph.h"
#include "vision/head.h"

namespace pn::detector {

/// From the pixels (uint8) and the tables (int32) of a batch of Packings to the model's input.
Graph preprocessing_graph(const vision::Preprocessing& preprocessing, const Port& input);

/// Only this many of the best-scoring rows enter the graph's suppression.
inline constexpr int64_t kSuppressionCandidates = 1024;

/// From a head that needs suppression to the rows of an end-to-end head. A suppressed row scores -1 less its score.
Graph decoding_graph(const vision::Head& head, const Port& output, float max_overlap);
/// Whether rows of `head` that the graph left out could add to the `kept` detections of entry `slot` of its `result`.
bool is_cut_short(const vision::Head& head, const Tensor& result, int64_t slot, size_t kept,
                  const vision::DecodeOptions& options);

}  // namespace pn::detector
