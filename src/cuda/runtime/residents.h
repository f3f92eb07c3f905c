// Code and constants on a device. They are shared between plans, so that loading a plan that differs from an earlier
// one in a single kernel moves only that kernel.
#pragma once

#include "cuda/runtime/driver.h"
#include "cuda/runtime/program.h"

namespace pn::cuda {

/// All that a program needs on the device besides a session's buffers.
struct Residents {
  int device = 0;
  CUcontext context = nullptr;
  std::vector<Owned<CUfunction>> functions;  // One for each kernel; null for a library call.
  std::vector<Owned<std::byte*>> constants;
  bool has_nvidia_driver = true;  // As in DeviceFacts.
};

/// Thread-safe. Throws Error if the device cannot run the program.
Residents make_resident(const Program& program, int device);

/// Frees the device's copy of each constant that neither the host nor a Residents holds any longer.
void drop_unused_constants();

}  // namespace pn::cuda
