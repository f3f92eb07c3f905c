// Attention for a block of queries at a time, so that the scores never leave the cache.
#include <algorithm>

#include "cpu/lower/lowering.h"
#include "cpu/steps/panels.h"

namespace pn::cpu {
namespace {

struct AttentionOperands {
  Operand q, k, v, mask, out;
};

class AttentionStep : public Step {
 public:
  AttentionStep(Lowering& lowering, AttentionOperands operands, float scale)
      : at_(std::move(operands)), scale_(scale), heads_(at_.q.extent(0) * at_.q.extent(1)) {
    const Tiles& tiles = lowering.isa.kernels.tiles;
    if (lowering.isa.bf16 && at_.k.format.type == DType::BF16) arithmetic_ = Arithmetic::BF16;
    const auto panels = [&](int64_t columns, int64_t length) {
      return Panels{columns, ceil_div(length, numbers_per_step(arithmetic_)), panel_widths(tiles, columns)[0],
                    tiles.lanes};
    };
    keys_ = panels(at_.k.extent(2), at_.k.extent(3));
    values_ = panels(at_.v.extent(3), at_.v.extent(2));
    const int64_t fitting = std::clamp<int64_t>((32 << 10) / (keys_.columns * 4), 30, 120);
    rows_ = even_share(at_.q.extent(2), fitting, ceil_div(lowering.threads(), heads_));
    score_pitch_ = keys_.padded_columns() | tiles.lanes;  // An odd number of vectors spreads over the cache's sets.
  }

  [[nodiscard]] DType type() const { return type_of(arithmetic_); }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return head_bytes() + query_bytes() + (rows_ * 2 + 1) * score_pitch_ * 4 + rows_ * values_.width * 4;
  }

  void pack(const Frame& /*frame*/, std::byte* /*packed*/) override {
    steps_ = even_offsets(std::max(keys_.depth, values_.depth), 4);
    query_rows_ = even_offsets(rows_, keys_.depth * 4);
    score_rows_ = even_offsets(rows_, score_pitch_ * 4);
  }

  void run(const Frame& frame) const override {
    const int64_t blocks = ceil_div(at_.q.extent(2), rows_);
    frame.parallel(heads_ * blocks, [&](int64_t task, Worker& worker) {
      const int64_t head = task / blocks;
      if (std::exchange(worker.holds, head) != head) pack_head(frame, head, worker.scratch);
      attend(frame, head, task % blocks * rows_, worker.scratch);
    });
  }

 private:
  [[nodiscard]] int64_t head_bytes() const { return keys_.bytes() + values_.bytes(); }
  [[nodiscard]] int64_t query_bytes() const { return round_up(rows_ * keys_.depth * 4, 64); }

  /// The head's matrix from `row` and `column` on.
  [[nodiscard]] Matrix part(const Frame& frame, const Operand& operand, int64_t head, int64_t row,
                            int64_t column) const {
    const int64_t offset = head / at_.q.extent(1) * operand.stride(0) + head % at_.q.extent(1) * operand.stride(1);
    return frame.matrix(operand, offset + row * operand.stride(2) + column * operand.stride(3), operand.stride(2),
                        operand.stride(3));
  }

  void pack_head(const Frame& frame, int64_t head, std::byte* packed) const {
    for (int64_t panel = 0; panel < keys_.count(); ++panel) {
      Matrix keys = part(frame, at_.k, head, panel * keys_.width, 0);
      std::swap(keys.row_stride, keys.column_stride);
      packed = pack_steps(frame.kernels, arithmetic_, keys, at_.k.extent(3), keys_.columns_of(panel), packed);
    }
    for (int64_t panel = 0; panel < values_.count(); ++panel) {
      packed = pack_steps(frame.kernels, arithmetic_, part(frame, at_.v, head, 0, panel * values_.width),
                          at_.v.extent(2), values_.columns_of(panel), packed);
    }
  }

  void attend(const Frame& frame, int64_t head, int64_t first, std::byte* scratch) const {
    const Kernels& kernels = frame.kernels;
    const int64_t rows = std::min(rows_, at_.q.extent(2) - first);
    const int64_t numbers = numbers_per_step(arithmetic_);
    const Encoding encoding = Format{type()}.encoding();
    std::byte* queries = scratch + head_bytes();
    auto* scores = reinterpret_cast<float*>(queries + query_bytes());
    float* narrow_scores = scores + rows_ * score_pitch_;
    float* mask = narrow_scores + rows_ * score_pitch_;
    float* sums = mask + score_pitch_;

    if (at_.q.extent(3) % numbers != 0) std::memset(queries, 0, query_bytes());
    kernels.convert(part(frame, at_.q, head, first, 0), {queries, keys_.depth * numbers, 1, encoding}, rows,
                    at_.q.extent(3));
    PanelProduct product{queries, query_rows_.data(), steps_.data(), rows, keys_.depth};
    product.sums_stride = score_pitch_;
    for (int64_t panel = 0; panel < keys_.count(); ++panel) {
      product.columns = keys_.columns_of(panel);
      product.panel = scratch + keys_.offset(panel);
      product.sums = scores + panel * keys_.width;
      kernels.multiply[int(arithmetic_)](product);
    }

    const int64_t length = keys_.columns;
    for (int64_t row = 0; row < rows; ++row) {
      float* line = scores + row * score_pitch_;
      if (at_.mask && (row == 0 || at_.mask.stride(2) != 0))
        kernels.convert(part(frame, at_.mask, head, first + row, 0), {mask}, 1, length);
      kernels.softmax(line, line, length, scale_, at_.mask ? mask : nullptr, false);
      if (numbers == 1) continue;
      narrow_scores[row * score_pitch_ + values_.depth - 1] = 0;  // An odd length leaves half of the last step unset.
      kernels.convert({line}, {narrow_scores + row * score_pitch_, 0, 1, encoding}, 1, length);
    }

    product = {reinterpret_cast<std::byte*>(numbers == 1 ? scores : narrow_scores), score_rows_.data(), steps_.data(),
               rows, values_.depth};
    product.sums = sums;
    product.sums_stride = values_.width;
    for (int64_t panel = 0; panel < values_.count(); ++panel) {
      product.columns = values_.columns_of(panel);
      product.panel = scratch + keys_.bytes() + values_.offset(panel);
      kernels.multiply[int(arithmetic_)](product);
      kernels.convert({sums, values_.width}, part(frame, at_.out, head, first, panel * values_.width), rows,
                      product.columns);
    }
  }

  AttentionOperands at_;
  float scale_;
  int64_t heads_;
  Arithmetic arithmetic_ = Arithmetic::F32;
  Panels keys_, values_;
  int64_t rows_ = 0, score_pitch_ = 0;
  std::vector<int32_t> steps_, query_rows_, score_rows_;
};

}  // namespace

bool lower_attention(Lowering& lowering, const Node& node) {
  const auto* attention = node.as<op::Attention>();
  if (!attention || !has_real_operands(lowering.graph, node)) return false;
  AttentionOperands at{lowering.input(node.inputs[0]), lowering.input(node.inputs[1]), lowering.input(node.inputs[2])};
  const Shape scores{at.q.extent(0), at.q.extent(1), at.q.extent(2), at.k.extent(2)};
  if (std::max(scores[3], at.q.extent(3)) > (1 << 22)) return false;  // A block's offsets must fit 32 bits.
  if (node.inputs.size() > 3) {
    at.mask = lowering.input(node.inputs[3]);
    at.mask.view = broadcast_to(at.mask.view, scores);
  }
  at.out = lowering.output(node.outputs[0]);
  auto step = std::make_unique<AttentionStep>(lowering, at, attention->scale);
  const StepLabel label{"attention", step->type(), element_count(scores) * (at.q.extent(3) + at.v.extent(3))};
  lowering.emit(label, std::move(step), {at.q, at.k, at.v, at.mask, at.out});
  return true;
}

}  // namespace pn::cpu
