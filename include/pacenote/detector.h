// Pictures in, detections out. Every failure throws pacenote::Error.
#pragma once

#include <functional>

#include "pacenote/engine.h"

namespace pacenote {

/// Borrowed pixels in host memory, of three bytes each.
struct Frame {
  const uint8_t* pixels = nullptr;
  int width = 0;
  int height = 0;
  int64_t row_bytes = 0;  // 0: the rows have no padding.
  bool bgr = false;       // As OpenCV has them.
};

/// A box in the pixels of the upright picture.
struct Detection {
  float x1 = 0, y1 = 0, x2 = 0, y2 = 0;
  float score = 0;
  int32_t label = 0;
};
using Detections = std::vector<Detection>;

struct DetectorOptions {
  float min_score = 0.25F;
  float max_overlap = 0.7F;  // For heads that need non-maximum suppression.
  int max_detections = 300;
  std::string preprocess, head, class_names;  // As the program's flags. Empty: as the engine records them.
};

struct FileDetections {
  std::filesystem::path path;
  int width = 0, height = 0;
  Detections detections;
  std::string error;  // Why the file was skipped. Empty if it was read.
};

/// Resizes, runs the engine and decodes its boxes. Any thread may call any copy.
class PACENOTE_API Detector {
 public:
  explicit Detector(const Engine& engine, const DetectorOptions& options = {});

  /// A frame of any size. The best detection comes first.
  [[nodiscard]] Detections detect(const Frame& frame) const;
  /// Fills the engine's batches.
  [[nodiscard]] std::vector<Detections> detect(std::span<const Frame> frames) const;
  /// A picture file: JPEG, PNG, WebP, TIFF or BMP.
  [[nodiscard]] Detections detect_file(const std::filesystem::path& path) const;
  /// Files and whole folders, decoded on all cores. `on_file` is called after each file, from any thread; if it
  /// throws, the work stops.
  [[nodiscard]] std::vector<FileDetections> detect_files(const std::vector<std::filesystem::path>& paths,
                                                         const std::function<void()>& on_file = {}) const;

  /// By label. Empty if the model names none.
  [[nodiscard]] const std::vector<std::string>& class_names() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pacenote
