// Times candidates alone on the GPU, the most promising first, to propose routes. The tuner judges them whole.
#pragma once

#include "cuda/lower/selection.h"
#include "cuda/runtime/compiler.h"

namespace pn::cuda {

/// Remembers its timings by kernel, so that later surveys of the model measure only what is new.
class Survey {
 public:
  explicit Survey(int device) : device_(device) {}

  /// `sites` are those of the build of context.choices. With no time to spend, it needs no GPU.
  Advice advise(const Context& context, const KernelCompiler& compiler, std::vector<Site> sites, double seconds);

 private:
  struct Trial {
    int64_t position = 0;
    const Candidate* candidate = nullptr;
    std::vector<std::string> kernels;  // Keys in microseconds_.
  };

  void measure(const Context& context, const KernelCompiler& compiler, const Selection& estimates,
               std::span<Trial> trials);

  int device_;
  std::unordered_map<std::string, double> microseconds_;
};

}  // namespace pn::cuda
