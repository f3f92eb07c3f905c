#include "onnx/declaration.h"

#include <algorithm>

namespace pn::importer {

bool Declaration::is_static() const {
  return has_rank && std::ranges::all_of(dimensions, [](const Dimension& dimension) { return dimension.extent >= 0; });
}

Shape Declaration::shape(int64_t dynamic_extent) const {
  Shape extents;
  for (const Dimension& dimension : dimensions) {
    extents.push_back(dimension.extent < 0 ? dynamic_extent : dimension.extent);
  }
  return extents;
}

std::string Declaration::text() const {
  if (dimensions.empty()) return has_rank ? "scalar" : "any shape";
  std::string joined;
  for (const auto& [extent, symbol] : dimensions) {
    if (!joined.empty()) joined += " x ";
    joined += extent >= 0 ? std::to_string(extent) : symbol.empty() ? "?" : symbol;
  }
  return joined;
}

}  // namespace pn::importer
