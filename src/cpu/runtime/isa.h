// The instruction sets that the kernels are compiled for.
#pragma once

#include <string_view>

#include "cpu/kernels/kernels.h"

namespace pn::cpu {

struct InstructionSet {
  std::string_view name;
  bool supported = false;  // By this processor, and not switched off by $PACENOTE_MAX_ISA.
  bool bf16 = false, int8 = false;
  Kernels kernels{};          // Only the sizes are set unless it is supported.
  bool groups_steps = false;  // Whether its Int8 panels are as kernels/step_groups.h says.
  bool spare_adders = false;  // Whether to expect paired products to be faster. Set only for a build for this machine.
};

/// The best one for an empty name. Throws Error for an unknown name.
const InstructionSet& instruction_set(std::string_view name = {});

/// Whether this processor's best instruction set multiplies in BF16 more slowly than in FP32.
bool has_slow_bf16();

/// Whether its own prefetchers keep a core fed from the last-level cache.
bool has_fast_last_cache();

/// Whether it can add vectors while all its multipliers are busy.
bool has_spare_adders();

}  // namespace pn::cpu
