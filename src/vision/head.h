// Reads a detector's output as detections.
#pragma once

#include <optional>

#include "graph/tensor.h"
#include "vision/interface.h"
#include "vision/preprocessing.h"

namespace pn::vision {

struct Detection {
  float x1 = 0, y1 = 0, x2 = 0, y2 = 0;
  float score = 0;
  int32_t label = 0;

  [[nodiscard]] float area() const { return (x2 - x1) * (y2 - y1); }
};
using Detections = std::vector<Detection>;

float intersection(const Detection& a, const Detection& b);
/// Intersection over union.
float overlap(const Detection& a, const Detection& b);

enum class HeadKind : uint8_t {
  EndToEnd,    // [B, N, 6]: x1, y1, x2, y2, score, class.
  Classic,     // [B, 4 + C, N]: centre, size and class scores, as from YOLOv8 and YOLO11.
  YoloV5,      // [B, N, 5 + C]: centre, size, objectness and class scores.
  YoloX,       // As YoloV5, but relative to grids of strides 8, 16 and 32, with logarithmic sizes.
  Detr,        // [B, N, 6]: centre and size as fractions of the input, score, class.
  DetrScores,  // [B, N, 4 + C]: the same box, and class scores.
  Rotated,     // [B, N, 7]: centre, size, score, class, angle. Only gates read it, and with the angle as an extra.
};

struct DecodeOptions {
  float min_score = 0.001F;
  float max_overlap = 0.7F;  // For non-maximum suppression, within a class.
  int max_detections = 300;
};

/// The layout of a detector's first output.
struct Head {
  HeadKind kind = HeadKind::EndToEnd;
  int64_t rows = 0;
  int64_t classes = 0;  // 0 where each row states its class, so that the shape does not tell.
  int64_t extras = 0;   // Further values of each row: mask coefficients or key points.
  int width = 0, height = 0;

  /// Whether the model chooses its rows by rank. They then need no suppression, and belong to no fixed anchors.
  [[nodiscard]] bool is_end_to_end() const { return kind == HeadKind::DetrScores || states_class(); }
  [[nodiscard]] bool states_class() const {
    return kind == HeadKind::EndToEnd || kind == HeadKind::Detr || kind == HeadKind::Rotated;
  }
  /// The best `limit` rows of batch entry `slot` that reach `min_score`, each with its best class, in the input's
  /// pixels and best first. If `positions` is given, it receives each one's row.
  [[nodiscard]] Detections candidates(const Tensor& output, int64_t slot, float min_score, int64_t limit,
                                      std::vector<int64_t>* positions = nullptr) const;
  /// One row, with the score of class `label`, or of its best class if that is negative. `output` is FP32.
  [[nodiscard]] Detection read(const Tensor& output, int64_t slot, int64_t row, int32_t label = -1) const;
  /// One of a row's extras.
  [[nodiscard]] float extra(const Tensor& output, int64_t slot, int64_t row, int64_t index) const;
  /// The candidates that survive suppression.
  [[nodiscard]] Detections decode(const Tensor& output, int64_t slot, const DecodeOptions& options) const;
  /// For a YoloX head: the x, y and stride of a row.
  [[nodiscard]] std::array<float, 3> cell(int64_t row) const;
  /// The values in a row.
  [[nodiscard]] int64_t fields() const;
};

inline constexpr std::string_view kHeadKey = "pacenote.head";
std::string_view name_of(HeadKind kind);

/// The recorded head, else the one that the metadata and shapes suggest. Nothing if the model is no detector.
std::optional<Head> head_of(const Interface& model);

/// For a model that scales its boxes by a second input, as D-FINE and RT-DETR do: the width and height that give them
/// in the first input's pixels.
std::optional<Tensor> picture_size_input(const Interface& model);

/// From the input's pixels to the picture's, clipped to it.
void restore(Detections& detections, const Placement& placement);

}  // namespace pn::vision
