// Packs a program's constants. Programs that are loaded together share what they pack alike, so the tuner's next trial
// packs only the layers that it changed.
#pragma once

#include "cpu/runtime/program.h"

namespace pn::cpu {

/// One for each step; null where it has nothing to pack. Constants that are still to be decoded are, a step at a time.
std::vector<std::shared_ptr<std::byte>> pack_constants(const Program& program, const Kernels& kernels, int threads);

}  // namespace pn::cpu
