// Which keys an attention mask hides from each 64 queries, and which it leaves alone (kernels/mask_reach.cuh).
#pragma once

#include "cuda/lower/tactic.h"

namespace pn::cuda {

/// The reaches of a mask that no input affects, found when the engine is built.
struct KnownReaches {
  Tensor table;
  bool are_plain = false;
  double needed_share = 1;  // Of the keys.
};

/// `shape` is the mask's, with four axes and all the keys.
std::optional<KnownReaches> known_reaches(const Context& context, ValueId mask, const Sizes& shape);

/// A MaskReach for each matrix of the mask and tile of 64 queries: a constant, or else from a kernel that all layers
/// with this mask share.
BufferId require_reaches(Lowering& lowering, ValueId mask, const Sizes& shape);

}  // namespace pn::cuda
