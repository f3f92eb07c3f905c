// SSD-like models give two outputs for fixed anchors: corners [B, N, 4] and class scores [B, N, C]. As plain numbers,
// the few rows that are detections would drown among the others.
#include <algorithm>

#include "accuracy/checks.h"
#include "vision/text.h"

namespace pn::accuracy {
namespace {

bool holds_corners(const Tensor& boxes) {
  int64_t ordered = 0;
  for (int64_t i = 0; i < boxes.count(); i += 4) {
    ordered += boxes.real(i) < boxes.real(i + 2) && boxes.real(i + 1) < boxes.real(i + 3) ? 4 : 0;
  }
  return ordered > 0 && ordered * 100 >= boxes.count() * 99;
}

/// Of class `label`, or -1 if any score is no probability.
double mean_score(const Tensor& scores, int64_t label) {
  const int64_t classes = scores.shape()[2];
  double sum = 0;
  for (int64_t i = 0; i < scores.count(); ++i) {
    if (!(scores.real(i) >= 0 && scores.real(i) <= 1)) return -1;
    sum += i % classes == label ? scores.real(i) : 0;
  }
  return sum * static_cast<double>(classes) / static_cast<double>(scores.count());
}

}  // namespace

std::optional<DetectionOutputs> find_anchored_outputs(const vision::Interface& model,
                                                      const std::vector<Tensor>& example,
                                                      const vision::Preprocessing& input) {
  const auto is_boxes = [&](size_t i) {
    return vision::lower_case(model.outputs[i].name).find("box") != std::string::npos;
  };
  if (example.size() != 2 || is_boxes(0) == is_boxes(1)) return std::nullopt;
  const std::vector<size_t> indices = is_boxes(0) ? std::vector<size_t>{0, 1} : std::vector<size_t>{1, 0};
  const Tensor& boxes = example[indices[0]];
  const Tensor& scores = example[indices[1]];
  const Shape& shape = scores.shape();
  if (shape.size() != 3 || scores.count() == 0 || boxes.shape() != Shape{shape[0], shape[1], 4} ||
      !holds_corners(boxes))
    return std::nullopt;
  const double first_class = mean_score(scores, 0);
  if (first_class < 0) return std::nullopt;
  const bool has_background = shape[2] > 1 && first_class > 0.5;
  const vision::Head head{.kind = vision::HeadKind::Classic,
                          .rows = shape[1],
                          .classes = shape[2] - (has_background ? 1 : 0),
                          .width = input.width,
                          .height = input.height};
  return DetectionOutputs{head, model.outputs[indices[0]].name, indices};
}

std::pair<vision::Head, Tensor> anchored_rows(vision::Head head, const Tensor& boxes, const Tensor& scores) {
  const int64_t batch = boxes.shape()[0];
  const int64_t classes = scores.shape()[2];
  head.rows = boxes.shape()[1];
  const bool in_shares = Sizes(boxes.converted(DType::F32).as<float>()).rms < 2;
  Tensor packed(DType::F32, {batch, head.fields(), head.rows});
  for (int64_t row = 0; row < batch * head.rows; ++row) {
    const auto set = [&](int64_t field, double value) {
      packed.set_real((row / head.rows * head.fields() + field) * head.rows + row % head.rows, value);
    };
    for (int64_t axis = 0; axis < 2; ++axis) {
      const double to_pixels = !in_shares ? 1 : axis == 0 ? head.width : head.height;
      const double start = boxes.real(row * 4 + axis) * to_pixels;
      const double end = boxes.real(row * 4 + axis + 2) * to_pixels;
      set(axis, (start + end) / 2);
      set(axis + 2, end - start);
    }
    for (int64_t label = 0; label < head.classes; ++label)
      set(4 + label, scores.real((row + 1) * classes - head.classes + label));
  }
  return {head, packed};
}

}  // namespace pn::accuracy
