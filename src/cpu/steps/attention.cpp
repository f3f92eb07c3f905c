// Attention for a panel of queries at a time, so that the scores never leave the cache. Everything is transposed, with
// a query in each lane: the softmax then needs no sums across lanes, and leaves its result packed for the next product.
#include <algorithm>

#include "cpu/steps/convolution.h"
#include "cpu/steps/panels.h"

namespace pn::cpu {
namespace {

constexpr int64_t kMostOfHead = 1 << 28;  // Elements of its keys or values: offsets must fit 32 bits.

struct AttentionOperands {
  Array q, k, v, mask, out;
};

class AttentionStep : public CopyableStep<AttentionStep> {
 public:
  AttentionStep(const Lowering& lowering, AttentionOperands operands, float scale)
      : at_(std::move(operands)), scale_(scale), tiles_(lowering.isa.kernels.tiles) {
    if (lowering.isa.bf16 && at_.k.format.type == DType::BF16) arithmetic_ = Arithmetic::BF16;
    numbers_ = numbers_per_step(arithmetic_);
  }

  [[nodiscard]] DType type() const { return type_of(arithmetic_); }

  void prepare(const std::byte* /*packed*/) override {
    for (std::vector<int32_t>* offsets : {&key_rows_, &value_depth_}) offsets->reserve(128);
  }

  bool bind(const Fit& fit) override {
    bind_all(fit, at_.q, at_.k, at_.v, at_.mask, at_.out);
    if (at_.out.count() == 0) return false;
    keys_ = at_.k.extent(2);
    features_ = at_.v.extent(3);
    if (keys_ * std::max(at_.k.extent(3), features_) > kMostOfHead) {
      fail("An attention head has {} keys, which is more than the CPU's kernel takes. Use a shorter input.", keys_);
    }
    queries_ = {at_.q.extent(2), ceil_div(at_.q.extent(3), numbers_), best_panel_width(tiles_, at_.q.extent(2)),
                tiles_.lanes};
    key_steps_ = ceil_div(keys_, numbers_);
    // In BF16, the two numbers of a step must be adjacent. In FP32, a tile would use a quarter of each cache line.
    turns_values_ = numbers_ == 2 || (queries_.count() > 2 && keys_ * features_ > 4096);
    value_pitch_ = turns_values_ ? round_up(key_steps_, 16) | 16 : features_;
    const auto has_vectors = [&](const Array& heads) {
      return heads.format == Format{} && heads.stride(3) == 1 && heads.extent(3) % tiles_.lanes == 0;
    };
    goes_alone_ = at_.q.extent(2) <= kMostLoneQueries && has_vectors(at_.k) && has_vectors(at_.v);
    // A decoder's few queries read each key once, so staging would double the work.
    reads_in_place_ = queries_.count() == 1 && numbers_ == 1 && is_as_staged(at_.k) && is_as_staged(at_.v);
    space_evenly(key_rows_, keys_, queries_.depth * 4);
    space_evenly(key_depth_, queries_.depth, 4);
    space_evenly(value_rows_, features_, turns_values_ ? value_pitch_ * 4 : 4);
    space_evenly(value_depth_, key_steps_, turns_values_ ? 4 : value_pitch_ * 4);
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return key_bytes() + value_bytes() +
           (queries_.depth + keys_ * (at_.mask ? 2 : 1) + features_ + 1) * queries_.width * 4;
  }

  void run(const Frame& frame) const override {
    frame.parallel(at_.q.extent(0) * at_.q.extent(1) * queries_.count(), [&](int64_t task, Worker& worker) {
      const int64_t head = task / queries_.count();
      if (keys_ == 0) return give_zeros(frame, head, task % queries_.count());
      if (goes_alone_) return attend_alone(frame, head, reinterpret_cast<float*>(worker.scratch));
      if (!reads_in_place_ && std::exchange(worker.holds, head) != head) stage_head(frame, head, worker.scratch);
      attend(frame, head, task % queries_.count(), worker.scratch);
    });
  }

 private:
  static constexpr int64_t kMostLoneQueries = 4;

  static bool is_as_staged(const Array& heads) {
    return heads.format == Format{DType::F32} && heads.stride(3) == 1 && heads.stride(2) == heads.extent(3);
  }
  [[nodiscard]] const std::byte* source_of(const Frame& frame, const Array& heads, int64_t head,
                                           const std::byte* staged) const {
    return reads_in_place_ ? static_cast<const std::byte*>(transposed(frame, heads, head).data) : staged;
  }

  [[nodiscard]] int64_t key_bytes() const { return round_up(keys_ * queries_.depth * 4, 64); }
  [[nodiscard]] int64_t value_bytes() const {
    return round_up(value_pitch_ * (turns_values_ ? features_ : keys_) * 4, 64);
  }

  /// The transpose of a head's matrix, from its row `first` on.
  [[nodiscard]] Matrix transposed(const Frame& frame, const Array& operand, int64_t head, int64_t first = 0) const {
    const int64_t offset = head / at_.q.extent(1) * operand.stride(0) + head % at_.q.extent(1) * operand.stride(1);
    return frame.matrix(operand, offset + first * operand.stride(2), operand.stride(3), operand.stride(2));
  }

  void give_zeros(const Frame& frame, int64_t head, int64_t panel) const {
    float zero = 0;
    frame.kernels.convert({&zero, 0, 0}, transposed(frame, at_.out, head, panel * queries_.width), features_,
                          queries_.columns_of(panel));
  }

  /// Turned values have a row for each feature.
  void stage_head(const Frame& frame, int64_t head, std::byte* scratch) const {
    const Encoding encoding = Format{type()}.encoding();
    if (at_.k.extent(3) % numbers_ != 0 || keys_ % numbers_ != 0) std::memset(scratch, 0, key_bytes() + value_bytes());
    frame.kernels.convert(transposed(frame, at_.k, head), {scratch, 1, queries_.depth * numbers_, encoding},
                          at_.k.extent(3), keys_);
    Matrix values{scratch + key_bytes(), value_pitch_ * numbers_, 1, encoding};
    if (!turns_values_) std::swap(values.row_stride, values.column_stride);
    frame.kernels.convert(transposed(frame, at_.v, head), values, features_, keys_);
  }

  /// Leaves out the last keys where the mask hides them from all these queries, as padding and causality do. A query
  /// that sees no key at all takes the mean of them, so then all count. `largest` has room for a number a query.
  [[nodiscard]] int64_t visible_keys(const Kernels& kernels, const float* mask, int64_t width, int64_t columns,
                                     float* largest) const {
    constexpr float kHidden = -1e30F;
    const auto is_hidden = [](float added) { return added <= kHidden; };
    int64_t keys = keys_;
    while (keys > 1 && std::all_of(mask + (keys - 1) * width, mask + (keys - 1) * width + columns, is_hidden)) --keys;
    if (keys == keys_) return keys;
    std::fill_n(largest, columns, kHidden);
    kernels.fold_rows(Fold::Max, mask, width, keys, columns, largest);
    const bool all_see = std::all_of(largest, largest + columns, [](float added) { return added > kHidden / 16; });
    return all_see ? std::min(round_up(keys, numbers_), keys_) : keys_;
  }

  /// This panel's share of what the next head reads of an operand.
  [[nodiscard]] Region upcoming(const Frame& frame, const Array& operand, int64_t head, int64_t panel) const {
    if (operand.stride(3) != 1 || head + 1 == at_.q.extent(0) * at_.q.extent(1)) return {};
    const int64_t size = operand.format.bytes();
    const auto* data = static_cast<const std::byte*>(transposed(frame, operand, head + 1).data);
    return share_of({data, keys_, operand.extent(3) * size, operand.stride(2) * size}, panel, queries_.count());
  }

  /// Starts to fetch the rows of a panel of queries, or of results.
  void fetch_panel(const Frame& frame, const Array& operand, int64_t head, int64_t panel) const {
    if (operand.stride(3) != 1 || head == at_.q.extent(0) * at_.q.extent(1)) return;
    const int64_t size = operand.format.bytes();
    const auto* row = static_cast<const std::byte*>(transposed(frame, operand, head, panel * queries_.width).data);
    for (int64_t left = queries_.columns_of(panel); left > 0; --left, row += operand.stride(2) * size) {
      for (int64_t at = 0; at < operand.extent(3) * size; at += 64) __builtin_prefetch(row + at, 0, 2);
    }
  }

  void attend_alone(const Frame& frame, int64_t head, float* scratch) const {
    const int64_t depth = at_.q.extent(3);
    float* const out = scratch + depth;
    float* const scores = out + features_;
    float* const mask = at_.mask ? scores + keys_ : nullptr;
    const auto rows_of = [&](const Array& heads) {
      return static_cast<const float*>(transposed(frame, heads, head).data);
    };
    for (int64_t query = 0; query < at_.q.extent(2); ++query) {
      frame.kernels.convert(transposed(frame, at_.q, head, query), {scratch, 1}, depth, 1);
      if (mask) frame.kernels.convert(transposed(frame, at_.mask, head, query), {mask, 1}, keys_, 1);
      frame.kernels.attend_alone({scratch, rows_of(at_.k), rows_of(at_.v), at_.k.stride(2), at_.v.stride(2),
                                  mask ? visible_keys(frame.kernels, mask, 1, 1, scores) : keys_, depth, features_,
                                  scale_, mask, scores, out});
      frame.kernels.convert({out, 1}, transposed(frame, at_.out, head, query), features_, 1);
    }
  }

  void attend(const Frame& frame, int64_t head, int64_t panel, std::byte* scratch) const {
    const Kernels& kernels = frame.kernels;
    const int64_t first = panel * queries_.width;
    const int64_t columns = queries_.columns_of(panel);
    const int64_t width = queries_.step_bytes(panel) / 4;
    std::byte* queries = scratch + key_bytes() + value_bytes();
    auto* scores = reinterpret_cast<float*>(
        pack_steps(kernels, arithmetic_, transposed(frame, at_.q, head, first), at_.q.extent(3), columns, queries));
    float* sums = scores + keys_ * width;
    float* factors = sums + features_ * width;
    float* mask = at_.mask ? factors + width : nullptr;
    const bool mask_by_row = at_.mask && at_.mask.stride(2) == 0;
    int64_t keys = keys_;
    if (at_.mask) {
      kernels.convert(transposed(frame, at_.mask, head, first), {mask, mask_by_row ? 1 : width}, keys_,
                      mask_by_row ? 1 : columns);
      keys = visible_keys(kernels, mask, mask_by_row ? 1 : width, mask_by_row ? 1 : columns, factors);
    }

    fetch_panel(frame, at_.out, head, panel);
    PanelProduct product{source_of(frame, at_.k, head, scratch),
                         key_rows_.data(),
                         key_depth_.data(),
                         keys,
                         queries_.depth,
                         columns,
                         queries};
    product.sums = scores;
    product.next_source = upcoming(frame, at_.k, head, panel);
    product.sums_stride = width;
    kernels.multiply[int(arithmetic_)](product);
    fetch_panel(frame, at_.q, head + (panel + 1) / queries_.count(), (panel + 1) % queries_.count());
    kernels.column_softmax({scores, keys, width, scale_, mask, mask_by_row, numbers_ == 2, factors});

    product = {source_of(frame, at_.v, head, scratch + key_bytes()),
               value_rows_.data(),
               value_depth_.data(),
               features_,
               ceil_div(keys, numbers_),
               columns,
               reinterpret_cast<std::byte*>(scores)};
    product.sums = sums;
    product.next_source = upcoming(frame, at_.v, head, panel);
    product.sums_stride = width;
    kernels.multiply[int(arithmetic_)](product);
    for (float* row = sums; row < factors; row += width)
      kernels.loops[int(VectorFn::Mul)](row, row, factors, factors, width);
    kernels.convert({sums, width}, transposed(frame, at_.out, head, first), features_, columns);
  }

  AttentionOperands at_;
  float scale_;
  Tiles tiles_;
  int64_t keys_ = 0, features_ = 0;
  Arithmetic arithmetic_ = Arithmetic::F32;
  int64_t numbers_ = 1, key_steps_ = 0, value_pitch_ = 0;
  bool reads_in_place_ = false, turns_values_ = false, goes_alone_ = false;
  Panels queries_;
  std::vector<int32_t> key_rows_, key_depth_, value_rows_, value_depth_;
};

}  // namespace

bool lower_attention(Lowering& lowering, const Node& node) {
  const auto* attention = node.as<op::Attention>();
  if (!attention || !has_real_operands(lowering.graph, node)) return false;
  const Operand q = lowering.input(node.inputs[0]);
  const Operand k = lowering.input(node.inputs[1]);
  const Operand v = lowering.input(node.inputs[2]);
  const Sizes scores{q.extent(0), q.extent(1), q.extent(2), k.extent(2)};
  if (q.extent(3).low() == 0 || scores[3].low() * std::max(k.extent(3).low(), v.extent(3).low()) > kMostOfHead)
    return false;
  Operand mask;
  if (node.inputs.size() > 3) {
    mask = lowering.input(node.inputs[3]);
    mask.view = broadcast_to(mask.view, scores);
  }
  const Operand out = lowering.output(node.outputs[0]);
  AttentionOperands at{lowering.array(q), lowering.array(k), lowering.array(v), lowering.array(mask),
                       lowering.array(out)};
  auto step = std::make_unique<AttentionStep>(lowering, std::move(at), attention->scale);
  const StepLabel label{"attention", step->type(), scores.count() * (q.extent(3) + v.extent(3))};
  lowering.emit(label, std::move(step), {q, k, v, mask, out});
  return true;
}

}  // namespace pn::cpu
