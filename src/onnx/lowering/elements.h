// Follows small tensors element by element, since models keep their sizes in them.
#pragma once

#include <unordered_map>

#include "onnx/lowering/bounds.h"
#include "onnx/lowering/formula.h"

namespace pn::importer {

struct Element {
  std::optional<Formula> formula;  // Nothing where it depends on data.
  /// Equal for elements that are computed alike, so that data is measured only once.
  std::string identity;
  Bounds bounds;

  static Element of(const Size& size);
  static Element of(const Tensor& constant, int64_t index);
};
using Elements = std::vector<Element>;

bool is_small(const Sizes& shape);
/// Whether ElementTracker::after() can take the primitive.
bool can_track(const Op& op, DType result);

class ElementTracker {
 public:
  /// A short stand-in for a description.
  std::string identity_of(const std::string& description);
  /// The elements of a primitive's result. Every operand is small.
  Elements after(const Op& op, const std::vector<Elements>& operands, const std::vector<Shape>& shapes,
                 const Shape& result);

 private:
  Element computed(const Expr& expr, const Elements& inputs);
  Elements reduced(const op::Reduce& reduce, const Elements& terms, const Shape& shape, const Shape& result);

  std::unordered_map<std::string, size_t> descriptions_;
};

}  // namespace pn::importer
