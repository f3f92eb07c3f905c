// A GPU that may compute the truth of a large model. It multiplies in plain FP32, on other kernels than an engine's,
// but it shares a compiler with the engine. So it is believed only once the CPU has found the same on something small.
#pragma once

#include <mutex>

#include "backend/backend.h"
#include "precision/calibration.h"

namespace pn::engine {

class GpuWitness {
 public:
  using Inputs = std::function<std::vector<Tensor>()>;

  /// Does no work yet. `sample` gives inputs of `model`, the whole FP32 model.
  GpuWitness(Graph model, Inputs sample, int device);

  /// For the model or a graph made from it. Nothing if the CPU did not confirm the GPU, or if the GPU cannot hold the
  /// graph. Thread-safe, unlike the runner.
  std::optional<precision::Runner> runner_for(const Graph& graph);

 private:
  precision::Runner compile(const Graph& graph);
  bool agrees_with_cpu();

  Graph model_;
  Inputs sample_;
  int device_;
  std::mutex mutex_;
  std::unique_ptr<Backend> backend_;
  std::optional<bool> is_confirmed_;
};

}  // namespace pn::engine
