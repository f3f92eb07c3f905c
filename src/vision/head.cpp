#include "vision/head.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "vision/dataset.h"
#include "vision/text.h"

namespace pn::vision {
namespace {

constexpr std::array<std::string_view, 6> kHeadNames{"end2end", "classic", "yolov5", "yolox", "detr", "detr_scores"};
constexpr std::array<int, 4> kStrides{8, 16, 32, 64};

/// The cells of the first `levels` grids.
int64_t cell_count(int width, int height, size_t levels) {
  int64_t cells = 0;
  for (size_t i = 0; i < levels; ++i) cells += ceil_div(width, kStrides[i]) * ceil_div(height, kStrides[i]);
  return cells;
}

/// Ultralytics has written RT-DETR's rows in both forms. With two classes, their shapes are the same.
std::optional<HeadKind> detr_kind(int64_t fields, int64_t classes) {
  if ((fields == 6) == (fields == 4 + classes)) return std::nullopt;
  return fields == 6 ? HeadKind::Detr : HeadKind::DetrScores;
}

/// Exported with nms=True: rows of corners, score, class and extras, padded with zeros to any `max_det`.
bool has_own_suppression(const Interface& model) {
  return model.find("args").find("'nms': True") != std::string_view::npos;
}

/// The key points or mask coefficients of each row, where the metadata tells.
int64_t stated_extras(const Interface& model) {
  const bool has_masks =
      model.find("task") == "segment" && model.outputs.size() > 1 && model.outputs[1].shape.size() == 4;
  return has_masks ? model.outputs[1].shape[1] : key_point_values(model.find("kpt_shape"));
}

std::optional<HeadKind> suggested_kind(const Interface& model, const Preprocessing& input) {
  const Shape& shape = model.outputs[0].shape;
  const std::string_view task = model.find("task");
  const bool has_boxes = task == "detect" || task == "segment" || task == "pose";
  if (!task.empty() && !has_boxes) return std::nullopt;
  const auto is_grid = [&](int64_t rows, int64_t anchors) {
    return rows == anchors * cell_count(input.width, input.height, 3) ||
           rows == anchors * cell_count(input.width, input.height, 4);
  };
  const std::string_view description = model.find("description");  // It goes on to name the training data.
  const std::string name = lower_case(std::string(description.substr(0, description.find(" model"))));
  if (model.find("head") == "RTDETRDecoder" || name.find("detr") != std::string::npos) {
    return has_boxes ? detr_kind(shape[2], std::ssize(class_names_of(model))) : std::nullopt;
  }
  if (model.find("end2end") == "True" || has_own_suppression(model)) return HeadKind::EndToEnd;
  if (is_grid(shape[2], 1) && (has_boxes || shape[1] < shape[2])) return HeadKind::Classic;
  if (is_grid(shape[1], 3)) return HeadKind::YoloV5;
  if (model.outputs.size() == 1 && is_grid(shape[1], 1) && !has_boxes) return HeadKind::YoloX;
  if (shape[2] == 6 && (has_boxes || shape[1] <= 1000) && model.outputs.size() == 1) return HeadKind::EndToEnd;
  if (const int64_t extras = stated_extras(model); extras > 0 && shape[2] == 6 + extras) return HeadKind::EndToEnd;
  if (has_boxes && shape[2] > 4 * shape[1]) return HeadKind::Classic;
  return std::nullopt;
}

std::optional<Head> fitted_head(HeadKind kind, const Interface& model, const Preprocessing& input) {
  const Shape& shape = model.outputs[0].shape;
  const bool by_field = kind == HeadKind::Classic;
  Head head{.kind = kind, .rows = shape[by_field ? 2 : 1], .width = input.width, .height = input.height};
  const int64_t rest = shape[by_field ? 1 : 2] - head.fields();
  if (!head.states_class()) {
    const auto named = static_cast<int64_t>(class_names_of(model).size());
    const bool has_extras = model.find("task") == "segment" || model.find("task") == "pose";
    const int64_t extras = stated_extras(model);
    head.classes = extras > 0 && extras < rest ? rest - extras : has_extras && named > 0 && named < rest ? named : rest;
    if (head.classes < 1) return std::nullopt;
  }
  head.extras = rest - head.classes;
  const bool fills_grids =
      head.rows == cell_count(head.width, head.height, 3) || head.rows == cell_count(head.width, head.height, 4);
  if (head.extras < 0 || (head.rows < 1 && !head.is_end_to_end()) || (kind == HeadKind::YoloX && !fills_grids))
    return std::nullopt;
  return head;
}

bool has_objectness(HeadKind kind) { return kind == HeadKind::YoloV5 || kind == HeadKind::YoloX; }

/// The values of one row.
struct Row {
  Row(const Head& head, const Tensor& output, int64_t slot, int64_t row)
      : step(head.kind == HeadKind::Classic ? head.rows : 1),
        first(output.as<float>().data() + slot * head.rows * head.fields() +
              row * (head.kind == HeadKind::Classic ? 1 : head.fields())) {}
  float operator[](int64_t field) const { return first[field * step]; }

  int64_t step;
  const float* first;
};

std::vector<float> best_scores(const Head& head, const Tensor& output, int64_t slot) {
  std::vector<float> best(head.rows, -INFINITY);
  if (head.kind == HeadKind::Classic) {
    const float* scores = Row(head, output, slot, 0).first + 4 * head.rows;
    for (int64_t label = 0; label < head.classes; ++label, scores += head.rows) {
      for (size_t row = 0; row < best.size(); ++row) best[row] = std::max(best[row], scores[row]);
    }
  } else {
    for (int64_t row = 0; row < head.rows; ++row) best[row] = head.read(output, slot, row).score;
  }
  return best;
}

}  // namespace

float intersection(const Detection& a, const Detection& b) {
  return std::max(0.0F, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
         std::max(0.0F, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
}

float overlap(const Detection& a, const Detection& b) {
  const float shared = intersection(a, b);
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

int64_t Head::fields() const { return (states_class() ? 6 : has_objectness(kind) ? 5 : 4) + classes + extras; }

std::array<float, 3> Head::cell(int64_t row) const {
  for (const int stride : kStrides) {
    const int64_t columns = ceil_div(width, stride);
    const int64_t line = row / columns;
    if (line < ceil_div(height, stride)) {
      return {static_cast<float>(row % columns), static_cast<float>(line), static_cast<float>(stride)};
    }
    row -= columns * ceil_div(height, stride);
  }
  PN_BUG("a row lies beyond the grids");
}

Detection Head::read(const Tensor& output, int64_t slot, int64_t row, int32_t label) const {
  const Row values(*this, output, slot, row);
  float score = values[4];
  if (states_class()) {
    label = std::abs(values[5]) < 1e9F ? static_cast<int32_t>(values[5]) : -1;
    if (kind == HeadKind::EndToEnd) return {values[0], values[1], values[2], values[3], score, label};
  } else {
    const int64_t scores = has_objectness(kind) ? 5 : 4;
    if (label < 0) {
      label = 0;
      float best = values[scores];
      for (int32_t other = 1; other < classes; ++other) {
        if (values[scores + other] > best) best = values[scores + (label = other)];
      }
    }
    score = values[scores + label] * (has_objectness(kind) ? values[4] : 1);
  }
  std::array<float, 4> box{values[0], values[1], values[2], values[3]};
  if (kind == HeadKind::YoloX) {
    const auto [x, y, stride] = cell(row);
    box = {(box[0] + x) * stride, (box[1] + y) * stride, std::exp(box[2]) * stride, std::exp(box[3]) * stride};
  } else if (kind == HeadKind::Detr || kind == HeadKind::DetrScores) {
    for (size_t i = 0; i < box.size(); ++i) box[i] *= static_cast<float>(i % 2 == 0 ? width : height);
  }
  return {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2, score, label};
}

float Head::extra(const Tensor& output, int64_t slot, int64_t row, int64_t index) const {
  return Row(*this, output, slot, row)[fields() - extras + index];
}

Detections Head::candidates(const Tensor& output, int64_t slot, float min_score, int64_t limit,
                            std::vector<int64_t>* positions) const {
  PN_CHECK((slot + 1) * rows * fields() <= output.count());
  const Tensor floats = output.converted(DType::F32);
  const std::vector<float> scores = best_scores(*this, floats, slot);
  std::vector<int64_t> chosen;
  for (int64_t row = 0; row < rows; ++row) {
    if (scores[row] >= min_score) chosen.push_back(row);
  }
  const auto count = std::min(limit, static_cast<int64_t>(chosen.size()));
  std::partial_sort(chosen.begin(), chosen.begin() + count, chosen.end(),
                    [&](int64_t a, int64_t b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  chosen.resize(count);
  Detections found;
  found.reserve(count);
  for (const int64_t row : chosen) found.push_back(read(floats, slot, row));
  if (positions) *positions = std::move(chosen);
  return found;
}

Detections Head::decode(const Tensor& output, int64_t slot, const DecodeOptions& options) const {
  if (is_end_to_end()) return candidates(output, slot, options.min_score, options.max_detections);
  Detections kept;
  for (const Detection& next : candidates(output, slot, options.min_score, rows)) {
    if (kept.size() >= options.max_detections) break;
    const auto hides = [&](const Detection& better) {
      return better.label == next.label && overlap(better, next) > options.max_overlap;
    };
    if (std::ranges::none_of(kept, hides)) kept.push_back(next);
  }
  return kept;
}

std::string_view name_of(HeadKind kind) { return kHeadNames.at(static_cast<size_t>(kind)); }

std::optional<Head> head_of(const Interface& model) {
  const std::string_view recorded = model.find(kHeadKey);
  if (recorded == "none") return std::nullopt;
  const std::optional<Preprocessing> input = image_layout_of(model);
  const bool has_rows = input && !model.outputs.empty() && is_float(model.outputs[0].type) &&
                        model.outputs[0].shape.size() == 3 && model.outputs[0].shape[0] == input->batch;
  if (recorded.empty()) {
    const std::optional<HeadKind> kind = has_rows ? suggested_kind(model, *input) : std::nullopt;
    return kind ? fitted_head(*kind, model, *input) : std::nullopt;
  }
  const auto* name = std::ranges::find(kHeadNames, recorded);
  if (name == kHeadNames.end()) fail("Unknown head '{}'. Use {} or none.", recorded, fmt::join(kHeadNames, ", "));
  const auto kind = static_cast<HeadKind>(name - kHeadNames.begin());
  const std::optional<Head> head = has_rows ? fitted_head(kind, model, *input) : std::nullopt;
  if (!head) {
    fail(
        "A first output of {} does not fit the head '{}'. end2end and detr are BxNx6, classic is Bx(4+classes)xN, "
        "yolov5 and yolox are BxNx(5+classes), and detr_scores is BxNx(4+classes).",
        model.outputs.empty() ? "nothing" : shape_text(model.outputs[0].shape), recorded);
  }
  return head;
}

std::optional<Tensor> picture_size_input(const Interface& model) {
  const std::optional<Preprocessing> picture = image_layout_of(model);
  if (!picture || model.inputs.size() != 2) return std::nullopt;
  const auto& [name, type, shape] = model.inputs[1];
  if (!name.ends_with("target_sizes") || shape != Shape{picture->batch, 2}) return std::nullopt;
  Tensor sizes(type, shape);
  for (int64_t i = 0; i < sizes.count(); ++i) sizes.set_integer(i, i % 2 == 0 ? picture->width : picture->height);
  return sizes;
}

void restore(Detections& detections, const Placement& placement) {
  const auto back = [](float& value, int start, double scale, int size) {
    value = static_cast<float>(std::clamp((double{value} - start) / scale, 0.0, static_cast<double>(size)));
  };
  for (Detection& box : detections) {
    for (float* x : {&box.x1, &box.x2}) back(*x, placement.left, placement.scale_x, placement.source_width);
    for (float* y : {&box.y1, &box.y2}) back(*y, placement.top, placement.scale_y, placement.source_height);
  }
}

}  // namespace pn::vision
