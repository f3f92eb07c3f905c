// TensorRT's EfficientNMS plugin, with which many detectors' exports end.
#include <cmath>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

/// Rows of x [B, N, W] at positions [B, K].
Val rows_at(const Val& x, const Val& positions) {
  const Val column = unsqueeze(positions, 2);
  return emit(op::GatherElements{1}, {x, broadcast(column, with_dim(column, 2, x.dim(2)))});
}

Val plugin_corners(const Call& call) {
  if (call[2] || (call[0].rank() == 4 && call[0].dim(2) != 1))
    unsupported("EfficientNMS with anchors, or with a box for each class,");
  const Val boxes = cast(call[0].rank() == 4 ? squeeze(call[0], 2) : call[0].of_rank(3), DType::F32);
  require_equal(boxes.dim(2), 4, "four coordinates for each box");
  const Val a = slice(boxes, 2, 0, 2);
  const Val b = slice(boxes, 2, 2, 2);
  return concat(call.flag("box_coding") ? Vals{a - b / 2, a + b / 2} : Vals{minimum(a, b), maximum(a, b)}, 2);
}

Vals lower_efficient_nms(const Call& call) {
  const Val corners = plugin_corners(call);
  Val scores = cast(call[1].of_rank(3), DType::F32);
  if (call.flag("score_activation")) scores = apply(Fn::Sigmoid, scores);
  if (const int64_t background = call.integer("background_class", -1); background >= 0) {
    scores = where(equal(arange(scores.dim(2)), as_data(background)), -HUGE_VAL, scores);
  }
  // A box overlaps itself, so across classes only its best one can be kept.
  const Val best_classes = call.flag("class_agnostic") ? emit(op::ArgExtreme{2}, {scores}) : Val();
  scores = transposed(best_classes ? reduce(op::Combine::Max, scores, {2}) : scores);

  const int64_t limit = call.size("max_output_boxes", 100);
  const float least = std::nextafter(static_cast<float>(call.real("score_threshold", 0.5F)), -HUGE_VALF);
  const Val picks = emit(op::PickBoxes{limit}, {corners, scores, scalar(call.real("iou_threshold", 0.5F), DType::F32),
                                                scalar(least, DType::F32)});
  const Val picked_scores = where(picks >= 0, emit(op::GatherElements{2}, {scores, maximum(picks, 0)}), -HUGE_VAL);
  const Sizes by_picture{picks.dim(0), picks.dim(1) * limit};
  const Vals best = emit_all(op::TopK{1, limit}, {reshape(picked_scores, by_picture)});
  const Val rows = emit(op::GatherElements{1}, {reshape(picks, by_picture), best[1]});
  const Val is_found = rows >= 0;
  const Val classes = best_classes ? squeeze(rows_at(best_classes, maximum(rows, 0)), 2) : best[1] / amount(limit);
  return {sum(cast(is_found, DType::I32), 1),
          cast(where(unsqueeze(is_found, 2), rows_at(corners, maximum(rows, 0)), 0), call[0].type()),
          cast(where(is_found, best[0], 0), call[1].type()), cast(where(is_found, classes, 0), DType::I32)};
}

constexpr const char* kPluginAttributes =
    "background_class box_coding class_agnostic iou_threshold max_output_boxes plugin_namespace plugin_version "
    "score_activation score_threshold";

const Family kSuppressionPlugin{"Data-dependent sizes",
                                {
                                    {"EfficientNMS_TRT", kPluginAttributes, lower_efficient_nms,
                                     "Without anchors, and with one box for all classes."},
                                    {"TRT::EfficientNMS_TRT", kPluginAttributes, lower_efficient_nms, "Likewise."},
                                }};

}  // namespace
}  // namespace pn::importer
