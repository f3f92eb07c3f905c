// Suppress and PickBoxes.
#include <algorithm>

#include "cpu/lower/lowering.h"
#include "cpu/steps/scalars.h"

namespace pn::cpu {
namespace {

float overlap(const float* a, const float* b) {
  const auto common = [&](int axis) {
    return std::max(0.0F, std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]));
  };
  const auto area = [](const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const float shared = common(0) * common(1);
  return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

/// Takes dense operands, with FP32 boxes.
class SuppressStep : public CopyableStep<SuppressStep> {
 public:
  SuppressStep(Array boxes, Array classes, Array out, float iou)
      : boxes_(std::move(boxes)), classes_(std::move(classes)), out_(std::move(out)), iou_(iou) {}

  bool bind(const Fit& fit) override {
    bind_all(fit, boxes_, classes_, out_);
    return out_.count() > 0;
  }

  [[nodiscard]] int64_t scratch_bytes() const override { return out_.extent(1) * 16; }

  void run(const Frame& frame) const override {
    const int64_t count = out_.extent(1);
    frame.parallel(out_.extent(0), [&](int64_t image, Worker& worker) {
      auto* classes = reinterpret_cast<int64_t*>(worker.scratch);
      int64_t* kept = classes + count;
      int64_t* kept_end = kept;
      load_integers(classes_.format.type, frame.address(classes_, image * count), 1, count, classes);
      const auto* boxes = reinterpret_cast<const float*>(frame.address(boxes_, image * count * 4));
      std::byte* out = frame.address(out_, image * count);
      for (int64_t box = 0; box < count; ++box) {
        const bool keep = std::none_of(kept, kept_end, [&](int64_t earlier) {
          return classes[earlier] == classes[box] && overlap(boxes + 4 * earlier, boxes + 4 * box) > iou_;
        });
        if (keep) *kept_end++ = box;
        out[box] = std::byte{keep};
      }
    });
  }

 private:
  Array boxes_, classes_, out_;
  float iou_;
};

/// Takes dense FP32 operands, in the primitive's order, and then the output.
class PickBoxesStep : public CopyableStep<PickBoxesStep> {
 public:
  explicit PickBoxesStep(std::vector<Array> operands) : at_(std::move(operands)) {}

  bool bind(const Fit& fit) override {
    for (Array& operand : at_) operand.bind(fit);
    count_ = at_[1].extent(2);
    return at_[4].count() > 0;
  }

  [[nodiscard]] int64_t scratch_bytes() const override { return count_ * (sizeof(Scored) + 16); }

  void run(const Frame& frame) const override {
    const Array& out = at_[4];
    const int64_t limit = out.extent(2);
    const float most_overlap = *frame.elements<float>(at_[2]);
    const float bar = *frame.elements<float>(at_[3]);
    frame.parallel(out.extent(0) * out.extent(1), [&](int64_t list, Worker& worker) {
      const auto* boxes = frame.elements<float>(at_[0], list / out.extent(1) * count_ * 4);
      const auto* scores = frame.elements<float>(at_[1], list * count_);
      auto* picked = frame.elements<int64_t>(out, list * limit);
      auto* heap = reinterpret_cast<Scored*>(worker.scratch);
      auto* kept = reinterpret_cast<std::array<float, 4>*>(heap + count_);
      Scored* end = heap;
      for (int64_t box = 0, count = count_; box < count; ++box) {
        if (scores[box] > bar) *end++ = {scores[box], box};
      }
      std::make_heap(heap, end);  // The limit is often reached long before the last candidate.
      int64_t found = 0;
      for (; end != heap && found < limit; std::pop_heap(heap, end--)) {
        const float* box = boxes + 4 * heap->position;
        const auto hides = [&](const auto& better) { return overlap(better.data(), box) > most_overlap; };
        if (std::any_of(kept, kept + found, hides)) continue;
        std::copy_n(box, 4, kept[found].data());
        picked[found++] = heap->position;
      }
      std::fill(picked + found, picked + limit, -1);
    });
  }

 private:
  struct Scored {
    float score;
    int64_t position;
    bool operator<(const Scored& other) const {
      return score != other.score ? score < other.score : position > other.position;
    }
  };

  std::vector<Array> at_;
  int64_t count_ = 0;
};

Operand dense_floats(Lowering& lowering, ValueId value) {
  const Operand given = lowering.input(value);
  return given.format == Format{} ? lowering.dense(given)
                                  : lowering.copied(given, row_major_order(given.view.shape.size()), {});
}

}  // namespace

bool lower_boxes(Lowering& lowering, const Node& node) {
  const auto holds_reals = [&](ValueId id) { return is_real(lowering.graph[id]); };
  if (const auto* suppress = node.as<op::Suppress>(); suppress && holds_reals(node.inputs[0])) {
    const Operand boxes = dense_floats(lowering, node.inputs[0]);
    const Operand classes = lowering.dense(lowering.input(node.inputs[1]));
    const Operand out = lowering.dense_output(node.outputs[0]);
    lowering.emit({"suppress", DType::Bool},
                  std::make_unique<SuppressStep>(lowering.array(boxes), lowering.array(classes), lowering.array(out),
                                                 suppress->iou),
                  {boxes, classes, out});
    return true;
  }
  if (!node.as<op::PickBoxes>() || !std::ranges::all_of(node.inputs, holds_reals)) return false;
  std::vector<Operand> operands(5);
  for (size_t i = 0; i < 4; ++i) operands[i] = dense_floats(lowering, node.inputs[i]);
  operands[4] = lowering.dense_output(node.outputs[0]);
  lowering.emit({"pick_boxes", DType::I64}, std::make_unique<PickBoxesStep>(lowering.arrays(operands)), operands);
  return true;
}

}  // namespace pn::cpu
