// Times candidates alone on the GPU, the most promising first, to propose routes. The tuner judges them whole.
#pragma once

#include <deque>

#include "cuda/compiler/compiler.h"
#include "cuda/lower/moves.h"

namespace pn::cuda {

/// Remembers its timings, so that later surveys of the model measure only what is new. Between surveys, the next
/// candidates compile in the background.
class Survey {
 public:
  explicit Survey(int device) : device_(device) {}

  /// `sites` are those of the build of these size classes. With no time to spend, it only times what has compiled
  /// since an earlier survey, and without one it needs no GPU.
  Advice advise(const std::vector<const Context*>& classes, const KernelCompiler& compiler, std::vector<Site> sites,
                double seconds);

 private:
  /// A candidate that is to be timed.
  struct Trial {
    std::string description;
    std::vector<std::string> kernels;  // Keys in by_kernel_.
    int64_t sharers = 1;
  };
  struct Batch {
    std::function<bool()> is_compiled;
    Program program;                      // The kernels of the trials that have no time yet.
    std::vector<std::string> keys;        // One for each of its launches.
    std::map<std::string, Trial> trials;  // By their keys in by_candidate_.
  };

  /// Starts compiling the most promising candidates that have no time yet, if there are any.
  void begin_batch(const Context& context, const KernelCompiler& compiler, const Selection& estimates, int64_t kernels);
  /// The oldest one.
  void measure_batch(const KernelCompiler& compiler);
  void time_class(const Context& context, const KernelCompiler& compiler, const Selection& estimates, double seconds);
  [[nodiscard]] Timings timings_of(const Context& context, const Selection& estimates) const;

  int device_;
  std::deque<Batch> compiling_;
  std::unordered_map<std::string, double> by_kernel_, by_candidate_;  // Microseconds. NaN until they are measured.
};

}  // namespace pn::cuda
