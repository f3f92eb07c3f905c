// op::Combine as device code.
#pragma once

#include "cuda/lower/code.h"
#include "graph/ops.h"

namespace pn::cuda {

inline std::string identity_of(op::Combine combine, DType type) {
  if (combine == op::Combine::Max) return fmt::format("lowest<{}>()", register_name(type));
  if (combine == op::Combine::Min) return fmt::format("highest<{}>()", register_name(type));
  return literal(combine == op::Combine::Product ? 1 : 0, type);
}

/// A Mean is a sum here.
inline std::string combined(op::Combine combine, std::string_view total, std::string_view term) {
  if (combine == op::Combine::Replace) return std::string(term);
  const char* function = combine == op::Combine::Max       ? "max"
                         : combine == op::Combine::Min     ? "min"
                         : combine == op::Combine::Product ? "mul"
                                                           : "add";
  return fmt::format("fn::{}({}, {})", function, total, term);
}

}  // namespace pn::cuda
