// Turns kernel sources into machine code with NVRTC, through caches in memory and on disk that are keyed on content.
#pragma once

#include <span>

#include "cuda/compiler/background.h"
#include "cuda/runtime/program.h"

namespace pn::cuda {

class KernelCompiler {
 public:
  /// "sm_90" compiles as sm_90a. Needs no GPU, but throws Error if NVRTC is missing.
  explicit KernelCompiler(std::string_view architecture);

  /// Fills each kernel's key and cubin; misses compile in parallel. Thread-safe.
  /// A source that does not compile is our bug: InternalError, with the compiler's log.
  void compile(std::span<Kernel> kernels) const;

  /// Starts compiling these on the cores that timing can spare, and returns. compile() later finds them, or reports
  /// what is wrong with them. Those that `can_wait` give way to others. The result tells whether all are done.
  std::function<bool()> compile_later(std::span<const Kernel> kernels, bool can_wait = false) const;

  /// The key that compile() would give this source.
  [[nodiscard]] std::string key_of(std::string_view source) const;

 private:
  std::vector<std::string> options_;
  std::string identity_;  // The compiler's version and options.
  std::unique_ptr<BackgroundJobs> background_;
};

}  // namespace pn::cuda
