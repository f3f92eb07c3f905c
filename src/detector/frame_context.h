// The buffers that take one batch of frames at a time through an engine.
#pragma once

#include <chrono>
#include <functional>
#include <span>

#include "accuracy/checks.h"
#include "base/parallel_copy.h"
#include "runtime/runtime.h"
#include "vision/head.h"

namespace pn::detector {

/// All that contexts share.
struct Recipe {
  std::shared_ptr<const engine::Runtime> runtime;
  vision::Preprocessing preprocessing;
  vision::Head head;
  vision::DecodeOptions decode;
  SessionOptions session;
  /// Both are set for a model that takes the picture's size, and gives boxes, scores and labels apart.
  std::optional<Tensor> picture_size;
  std::optional<accuracy::DetectionOutputs> split_outputs;
};

/// In milliseconds.
struct StageTimes {
  double preprocess = 0;
  double copy = 0;  // To the device and back.
  double engine = 0;
  double postprocess = 0;
};

using Frames = std::span<const vision::Frame>;

class FrameContext {
 public:
  virtual ~FrameContext() = default;
  /// At most one batch. The boxes are in the pixels of the model's input.
  virtual std::vector<vision::Detections> run(Frames frames, ParallelCopier& copier) = 0;
  /// The same work, with a wait after each stage.
  virtual StageTimes time_stages(Frames frames, ParallelCopier& copier) = 0;
};

using ContextFactory = std::function<std::unique_ptr<FrameContext>()>;

/// Pre- and post-processing on the host. `recipe` must outlive the contexts of both kinds.
ContextFactory host_contexts(const Recipe& recipe);
/// Everything in one replayed graph. Empty if the engine is not on a GPU, or that graph cannot be made.
ContextFactory device_contexts(const Recipe& recipe);

class LapTimer {
 public:
  /// The milliseconds since it was made, or since the last lap.
  double lap() {
    const auto before = std::exchange(start_, std::chrono::steady_clock::now());
    return std::chrono::duration<double, std::milli>(start_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace pn::detector
