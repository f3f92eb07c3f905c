// Distances between an output and its reference, computed in double for tensors of any type.
#pragma once

#include "graph/tensor.h"

namespace pn::accuracy {

/// trtexec's five.
enum class Loss : uint8_t { L0, L1, L2, LInf, Cosine };

/// From the spelling of --accuracyAlgorithm: l0, l1, l2, lInf or cos.
Loss parse_loss(std::string_view text);
/// As logs and tuning caches spell it: L0, L1, L2, LInf or Cosine.
std::string_view name_of(Loss loss);

struct Tolerance {
  float absolute = 1e-5F;
  float relative = 1e-5F;
};

/// The first element that is NaN or infinite in either tensor and not the same in the other, or -1.
int64_t first_stray(const Tensor& actual, const Tensor& reference);

/// Never NaN: a stray element makes the loss infinite, and one that both tensors share counts as equal.
double compute_loss(Loss loss, const Tensor& actual, const Tensor& reference, Tolerance tolerance = {});

}  // namespace pn::accuracy
