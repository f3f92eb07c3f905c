// What a model needs that the importer lacks.
#pragma once

#include <map>

#include "onnx/definition.h"

namespace pn::importer {

struct Occurrences {
  int64_t count = 0;
  std::string first_node;
};

/// Keyed by the operator, or by a phrase that names an operator and one of its attributes. Subgraphs count too.
std::map<std::string, Occurrences> unsupported_operators(const GraphDef& graph);

}  // namespace pn::importer
