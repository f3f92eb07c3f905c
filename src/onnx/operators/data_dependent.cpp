// Operators whose output size depends on their input's values. Unless that is constant, they run in the host tail.
#include <algorithm>
#include <cmath>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

const Tensor& values_of(const Val& x) {
  if (!x.is_constant()) throw NeedsData{"has an output whose size depends on data"};
  return x.tensor();
}

Shape nonzero_positions(const Val& x) {
  const Tensor& values = values_of(x);
  Shape positions;
  for (int64_t i = 0; i < values.count(); ++i) {
    if (values.real(i) != 0) positions.push_back(i);
  }
  return positions;
}

Val lower_non_zero(const Call& call) {
  const Shape positions = nonzero_positions(call[0]);
  const Shape& shape = call[0].shape();
  const Shape strides = dense_strides(shape);
  Shape indices;
  indices.reserve(shape.size() * positions.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t position : positions) indices.push_back(position / strides[axis] % shape[axis]);
  }
  return Tensor::from_integers({std::ssize(shape), std::ssize(positions)}, indices);
}

Val lower_compress(const Call& call) {
  return take(call.has("axis") ? call[0] : reshape(call[0], {-1}), call.integer("axis", 0), nonzero_positions(call[1]));
}

Vals lower_unique(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  values_of(call[0]);
  const Val x = call.has("axis") ? call[0] : reshape(call[0], {-1});
  const Tensor rows = move_axis(x, axis, 0).tensor();
  const int64_t width = element_count(with_dim(x, axis, 1));
  const auto less = [&](int64_t a, int64_t b) {
    if (!is_float(rows.type()) && rows.type() != DType::U64) return rows.integer(a) < rows.integer(b);
    if (rows.type() == DType::U64) return rows.as<uint64_t>()[a] < rows.as<uint64_t>()[b];
    return !std::isnan(rows.real(a)) && !(rows.real(a) >= rows.real(b));  // NaN goes last.
  };
  const auto row_less = [&](int64_t a, int64_t b) {
    for (int64_t i = 0; i < width; ++i) {
      if (less(a * width + i, b * width + i)) return true;
      if (less(b * width + i, a * width + i)) break;
    }
    return false;
  };
  Shape order = count_up(x.dim(axis));
  std::ranges::stable_sort(order, row_less);
  std::vector<Shape> groups;
  for (const int64_t row : order) {
    if (groups.empty() || row_less(groups.back()[0], row)) groups.emplace_back();
    groups.back().push_back(row);
  }
  if (!call.flag("sorted", true)) std::ranges::sort(groups);
  Shape firsts;
  Shape counts;
  Shape inverse(order.size());
  for (const Shape& group : groups) {
    for (const int64_t row : group) inverse[row] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  return {take(x, axis, firsts), integer_list(firsts), integer_list(inverse), integer_list(counts)};
}

struct Rectangle {
  float low[2], high[2];

  Rectangle(const float* box, bool centred) {
    for (int i = 0; i < 2; ++i) {
      low[i] = centred ? box[i] - box[i + 2] / 2 : std::min(box[i], box[i + 2]);
      high[i] = centred ? box[i] + box[i + 2] / 2 : std::max(box[i], box[i + 2]);
    }
  }
  [[nodiscard]] float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  [[nodiscard]] float overlap(const Rectangle& other) const {
    float shared = 1;
    for (int i = 0; i < 2; ++i)
      shared *= std::max(std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]), 0.0F);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

Val lower_non_max_suppression(const Call& call) {
  const Tensor boxes = values_of(call[0].of_rank(3)).converted(DType::F32);
  const Tensor scores = values_of(call[1].of_rank(3)).converted(DType::F32);
  const int64_t classes = call[1].dim(1);
  const int64_t count = call[1].dim(2);
  require(boxes.shape() == Shape{call[1].dim(0), count, 4}, "four coordinates for each scored box");
  const int64_t limit = call[2] ? call[2].integer() : 0;
  const double most_overlap = call[3] ? call[3].real() : 0;
  const double threshold = call[4] ? call[4].real() : -HUGE_VAL;
  const bool centred = call.flag("center_point_box");

  Shape selected;
  for (int64_t row = 0; row * count < scores.count(); ++row) {
    const float* score = scores.as<float>().data() + row * count;
    Shape candidates;
    for (int64_t box = 0; box < count; ++box) {
      if (score[box] > threshold) candidates.push_back(box);
    }
    std::ranges::stable_sort(candidates, [&](int64_t a, int64_t b) { return score[a] > score[b]; });
    std::vector<Rectangle> kept;
    for (const int64_t box : candidates) {
      if (std::ssize(kept) >= limit) break;
      const Rectangle next(boxes.as<float>().data() + (row / classes * count + box) * 4, centred);
      if (std::ranges::any_of(kept, [&](const Rectangle& better) { return better.overlap(next) > most_overlap; }))
        continue;
      kept.push_back(next);
      selected.insert(selected.end(), {row / classes, row % classes, box});
    }
  }
  return reshape(integer_list(selected), {-1, 3});
}

const Family kDataDependent{"Data-dependent sizes",
                            {
                                {"Compress", "axis", lower_compress, "On the host, unless the condition is constant."},
                                {"NonMaxSuppression", "center_point_box", lower_non_max_suppression, "On the host."},
                                {"NonZero", "", lower_non_zero, "On the host."},
                                {"Unique", "axis sorted", lower_unique, "On the host."},
                            }};

}  // namespace
}  // namespace pn::importer
