// Pictures in, detections out.
#pragma once

#include "base/parallel_copy.h"
#include "detector/frame_context.h"

namespace pn::detector {

struct DetectorOptions {
  vision::ImageOptions image;  // Overrides what the engine records.
  vision::DecodeOptions decode;
  SessionOptions session;
};

/// One file's outcome, valid during the call that receives it.
struct FileResult {
  size_t index = 0;
  vision::Image* image = nullptr;  // Null if the file could not be read. The receiver may draw on it.
  vision::Detections detections;
  std::string error;
};

/// Thread-safe: on a GPU, a few calls run at once, each in a context of its own.
class Detector {
 public:
  /// Throws Error if the engine is no detector.
  Detector(std::shared_ptr<const engine::Runtime> runtime, const DetectorOptions& options);

  /// For each frame, its detections in its own pixels, best first.
  std::vector<vision::Detections> detect(Frames frames);
  /// Reads and decodes on all cores. Calls `receive` once for each file, in any order and from several threads.
  void detect_files(const std::vector<fs::path>& files, const std::function<void(FileResult)>& receive);
  /// For at most one batch.
  StageTimes time_stages(Frames frames);

  [[nodiscard]] const Recipe& recipe() const { return recipe_; }
  [[nodiscard]] const vision::Interface& model() const { return model_; }
  [[nodiscard]] bool on_device() const { return on_device_; }
  [[nodiscard]] const std::vector<std::string>& class_names() const { return class_names_; }
  /// Its number, where it has no name.
  [[nodiscard]] std::string class_name(int32_t label) const;

 private:
  /// Returns to the pool when it is dropped.
  std::shared_ptr<FrameContext> take_context();
  std::vector<vision::Detections> detect(Frames frames, ParallelCopier& copier);

  vision::Interface model_;
  Recipe recipe_;
  std::vector<std::string> class_names_;
  ContextFactory make_context_;
  bool on_device_ = false;
  ParallelCopier copier_;

  ForkSafeMutex mutex_;
  std::atomic<int> returns_ = 0;  // Counts returned contexts, for those who wait for one.
  std::vector<std::unique_ptr<FrameContext>> idle_;
  int most_contexts_ = 0;
  int contexts_in_use_ = 0;
  int generation_ = fork_generation();
};

}  // namespace pn::detector
