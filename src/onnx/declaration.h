// What a model says of its inputs and outputs.
#pragma once

#include "graph/types.h"

namespace pn::importer {

struct Dimension {
  int64_t extent = -1;  // Negative where it is dynamic.
  std::string symbol;   // What the model calls a dynamic dimension, if anything.
  PN_FIELDS(extent, symbol)
};

/// An input or output as the model declares it. What it says of an output's shape is only a hint.
struct Declaration {
  std::string name;
  DType type = DType::F32;
  bool has_rank = true;  // False where even the number of dimensions is open.
  std::vector<Dimension> dimensions;

  [[nodiscard]] bool is_static() const;
  /// With `dynamic_extent` for each dynamic dimension.
  [[nodiscard]] Shape shape(int64_t dynamic_extent = -1) const;
  /// Such as "batch x 3 x ? x ?".
  [[nodiscard]] std::string text() const;
  PN_FIELDS(name, type, has_rank, dimensions)
};

}  // namespace pn::importer
