// One number that the host works out for itself, so that it can steer a run without waiting for the device.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace pn::flow {

struct Formula {
  /// An element of a tensor or, without a `source`, a size.
  struct Operand {
    int32_t source = kNone;
    int64_t element = 0;
    Size size;
    PN_FIELDS(source, element, size)
  };

  Expr expr;
  std::vector<Operand> operands;  // What its Input instructions read.
  PN_FIELDS(expr, operands)
};

/// For a value of one element that follows by exact arithmetic from sizes, constants, and small tensors for which
/// `is_at_hand` holds. Its sources are those values.
std::optional<Formula> formula_for(const Graph& graph, const Uses& uses, ValueId value,
                                   const std::function<bool(ValueId)>& is_at_hand);

/// The most elements in a source.
inline constexpr int64_t kMostFormulaElements = 8;

/// Bool, int32, int64 or FP32, laid out as in a tensor.
union Scalar {
  int64_t int64 = 0;
  int32_t int32;
  uint8_t flag;
  float real;

  [[nodiscard]] int64_t integer(DType type) const {
    return type == DType::I64 ? int64 : type == DType::I32 ? int32 : flag;
  }
};

/// Whether compute() takes it.
bool is_exact(const Instruction& step);
/// One instruction other than an Input, given the results of those before it.
Scalar compute(const Expr& expr, const Instruction& step, std::span<const Scalar> results);

}  // namespace pn::flow
