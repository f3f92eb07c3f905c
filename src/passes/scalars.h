// Reads arithmetic with scalar constants, whichever way round the model wrote it.
#pragma once

#include "passes/rewriter.h"

namespace pn::passes {

struct WithScalar {
  ValueId operand = kNone;
  double number = 0;
};

/// Matches function(operand, number), and the reverse where the function commutes. The number adds no axes.
std::optional<WithScalar> with_scalar(const Rewriter& graph, ValueId value, Fn function);

/// Matches operand * number, also where it is written as a division or a negation. The number is finite.
std::optional<WithScalar> as_scaled(const Rewriter& graph, ValueId value);

/// Whether a model's constant is `exact`, to the digits that people type.
bool is_about(double written, double exact);

}  // namespace pn::passes
