// Which GPU a build is for.
#pragma once

#include "cuda/runtime/device.h"

namespace pn::cuda {

struct BuildTarget {
  DeviceFacts facts;
  bool runs_here = false;
  bool is_this_gpu = false;  // Whether the facts are this GPU's own, so that timing on it says something.
};

/// An empty `architecture` is $PACENOTE_CUDA_ARCH, or else the device's own. Leaves out what the installed NVRTC
/// cannot compile.
BuildTarget build_target(int device, std::string architecture = {});

}  // namespace pn::cuda
