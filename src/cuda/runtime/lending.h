// Decides which of a caller's tensors the kernels use where they lie. The others are copied.
#pragma once

#include "cuda/runtime/launches.h"

namespace pn::cuda {

class Lending {
 public:
  Lending(const Program& program, int device);

  /// The next Addresses::ports, given the session's `own` and those of the last run. Valid until the next call.
  const std::vector<std::byte*>& choose(std::span<const Binding> inputs, std::span<const Binding> outputs,
                                        const std::vector<std::byte*>& own, const std::vector<std::byte*>& last);

 private:
  int device_;
  std::vector<bool> is_fixed_;  // By port. A library's call is captured with its addresses.
  std::vector<std::byte*> chosen_;
};

}  // namespace pn::cuda
