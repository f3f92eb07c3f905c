// A smooth Resize reaches the back end one axis at a time, as Gathers and a Map that weighs them. One step computes
// that sum from the image itself, and the Gathers never run.
#pragma once

#include "cpu/lower/lowering.h"

namespace pn::cpu {

struct Resampling {
  struct Tap {
    ValueId gathered, weights;
  };
  std::vector<Tap> taps;
  int32_t sum = 0;  // Its position in the Map's expression.
};

/// The weighted sum in a Map, if it has one.
std::optional<Resampling> find_resampling(const Lowering& lowering, const Node& map);

/// Whether it is a Gather that its reader takes over.
bool is_resampled(const Lowering& lowering, const Node& node);

/// `out` is FP32, in the Map's shape.
void emit_resampling(Lowering& lowering, const Resampling& resampling, const Operand& out);

}  // namespace pn::cpu
