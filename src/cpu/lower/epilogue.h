// Finds the Maps that the step before them can apply to its results before it stores them.
#pragma once

#include "cpu/lower/decisions.h"
#include "cpu/runtime/array.h"

namespace pn::cpu {

/// After a product: activation(x + bias + residual), or activation(x + bias) + residual.
/// After a Normalize: x * gain + bias. Each part may be absent.
struct Epilogue {
  NodeId map = kNone;
  Activation activation = Activation::None;
  float low = 0, high = 0;
  ValueId gain = kNone, bias = kNone, residual = kNone;
  bool residual_first = false;
  std::optional<Format> rounding;  // A Conv's x may first pass through a Q/DQ pair on this grid.
};

/// One for each node; `map` is kNone where nothing is fused into it.
std::vector<Epilogue> find_epilogues(const Graph& graph, const Uses& uses, Decisions& decisions);

/// Whether the kernels can read or write the value as real numbers.
bool is_real(const Value& value);

}  // namespace pn::cpu
