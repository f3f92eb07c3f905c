// Times candidates alone on the GPU, the most promising first, to propose routes. The tuner judges them whole.
#pragma once

#include "cuda/compiler/compiler.h"
#include "cuda/lower/moves.h"

namespace pn::cuda {

/// Remembers its timings by kernel, so that later surveys of the model measure only what is new.
class Survey {
 public:
  explicit Survey(int device) : device_(device) {}

  /// `sites` are those of the build of these size classes. With no time to spend, it needs no GPU, and goes by
  /// earlier timings.
  Advice advise(const std::vector<const Context*>& classes, const KernelCompiler& compiler, std::vector<Site> sites,
                double seconds);

 private:
  struct Trial {
    int64_t position = 0;
    const Candidate* candidate = nullptr;
    std::vector<std::string> kernels;  // Keys in by_kernel_.
  };

  /// Times further candidates for about so long.
  void time_class(const Context& context, const KernelCompiler& compiler, const Selection& estimates, double seconds);
  [[nodiscard]] Timings timings_of(const Context& context, const Selection& estimates) const;
  /// The kernels of some trials that have no time yet.
  struct Batch {
    Program program;
    std::vector<std::string> keys;
  };

  Batch prepare(const Context& context, const KernelCompiler& compiler, const Selection& estimates,
                std::span<Trial> trials);
  void measure(Batch batch, const KernelCompiler& compiler);

  int device_;
  std::unordered_map<std::string, double> by_kernel_, by_candidate_;  // Microseconds.
};

}  // namespace pn::cuda
