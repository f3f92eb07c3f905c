// The pool of processes that run NVRTC.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace pn::cuda {

bool has_nvrtc();
/// Major and minor. Throws Error if NVRTC ($PACENOTE_NVRTC, else the toolkit's) is missing.
std::pair<int, int> nvrtc_version();

/// Takes and gives the messages of worker/nvrtc.h. Thread-safe: each caller gets a process to itself. Where none can
/// be started, it compiles in this process.
std::vector<std::string> run_nvrtc(const std::vector<std::string>& request);

}  // namespace pn::cuda
