// Matrix products whose weights stay in 4, 8 or 16 bits, and multiply in FP32. A few rows read the weights directly.
// More rows share one panel at a time, widened in the cache.
#include <algorithm>

#include "cpu/steps/convolution.h"
#include "cpu/steps/panels.h"

namespace pn::cpu {
namespace {

constexpr int64_t kMostDirectRows = 3;
constexpr int64_t kRowBlockBytes = 384 << 10;
constexpr int64_t kMostTaskColumns = 2048;
/// FP16 weights of a product with more rows are widened once, when the engine is loaded.
constexpr int64_t kMostTypicalRows = 8;

struct StoredOperands {
  Array x, out, residual;  // Matrices. The first is dense FP32.
  Array weights, scales, zeros, bias;
};

class StoredProductStep : public CopyableStep<StoredProductStep> {
 public:
  StoredProductStep(StoredOperands operands, StoredWeights form, const Epilogue& epilogue, int64_t lanes)
      : at_(std::move(operands)), form_(form), epilogue_(epilogue), width_(2 * lanes) {
    if (!has_codes()) return;
    form_.stride = (blocks() * (form.has_zeros ? 2 : 1) + form.depth * form.bits / 32) * width_ * 4;
  }

  [[nodiscard]] Packing packing() const override {
    if (!has_codes()) return {};
    return {ceil_div(form_.columns, width_) * form_.stride,
            {at_.weights, at_.scales, at_.zeros},
            fmt::format("stored {} {} {} {}", form_.bits, form_.block, form_.depth, width_)};
  }

  void pack(const Frame& frame, std::byte* packed) const override {
    frame.parallel(ceil_div(form_.columns, width_), [&](int64_t panel, Worker&) {
      const int64_t first = panel * width_;
      const int64_t columns = std::min(width_, form_.columns - first);
      auto* to = reinterpret_cast<float*>(packed + panel * form_.stride);
      for (int64_t block = 0; block < blocks(); ++block) {
        for (const Array* table : {&at_.scales, &at_.zeros}) {
          if (!*table) continue;
          frame.kernels.convert(frame.matrix(*table, first * blocks() + block, 0, blocks()), {to}, 1, columns);
          to += width_;
        }
        const int64_t words = std::min(form_.block, form_.depth - block * form_.block) * form_.bits / 32;
        for (int64_t column = 0; column < columns; ++column) {
          const std::byte* from = frame.address(
              at_.weights, (first + column) * at_.weights.stride(0) + block * form_.block * form_.bits / 8);
          for (int64_t word = 0; word < words; ++word) std::memcpy(to + word * width_ + column, from + 4 * word, 4);
        }
        to += words * width_;
      }
    });
  }

  void prepare(const std::byte* packed) override {
    form_.data = packed;
    space_evenly(depth_offsets_, form_.depth, 4);
    space_evenly(row_offsets_, most_block_rows(), form_.depth * 4);
  }

  bool bind(const Fit& fit) override {
    bind_all(fit, at_.x, at_.out, at_.residual);
    rows_ = at_.x.extent(0);
    if (rows_ == 0) return false;
    block_rows_ = even_share(rows_, most_block_rows());
    const int64_t panels = ceil_div(form_.columns, width_);
    // Long rows of FP16 weights stream best, so those are cut into no more tasks than there are threads.
    const int64_t most = is_direct() ? kMostTaskColumns / (has_codes() ? 8 : 1) / width_ : 4;
    task_columns_ = even_share(panels, most, fit.threads) * width_;
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return 4 * (is_direct() ? rows_ * staged_floats() + 2 * task_columns_ : (form_.depth + 1) * width_);
  }

  void run(const Frame& frame) const override {
    const int64_t across = ceil_div(form_.columns, task_columns_);
    frame.parallel(ceil_div(rows_, block_rows_) * across, [&](int64_t task, Worker& worker) {
      const int64_t first = task % across * task_columns_;
      const int64_t end = std::min(first + task_columns_, form_.columns);
      if (is_direct()) return multiply_rows(frame, first, end, worker);
      for (int64_t column = first; column < end; column += width_) {
        multiply_panel(frame, task / across * block_rows_, column, reinterpret_cast<float*>(worker.scratch));
      }
    });
  }

 private:
  [[nodiscard]] bool has_codes() const { return form_.bits < 16; }
  [[nodiscard]] bool is_direct() const { return rows_ <= kMostDirectRows; }
  [[nodiscard]] int64_t blocks() const { return ceil_div(form_.depth, form_.block); }
  [[nodiscard]] int64_t staged_floats() const { return round_up(form_.depth + blocks(), 16); }
  [[nodiscard]] int64_t most_block_rows() const {
    // A panel of FP16 weights lies scattered, which makes it dear to widen.
    return std::clamp<int64_t>(kRowBlockBytes / 4 / form_.depth, has_codes() ? 60 : 192, 240);
  }

  [[nodiscard]] StoredWeights columns_of(const Frame& frame, int64_t first, int64_t end) const {
    StoredWeights part = form_;
    part.data = has_codes() ? form_.data + first / width_ * form_.stride : frame.address(at_.weights, first);
    part.columns = end - first;
    return part;
  }

  [[nodiscard]] Finish finish_at(const Frame& frame, int64_t row, int64_t column) const {
    const auto from_there = [&](const Array& matrix) {
      return matrix ? frame.matrix(matrix, row * matrix.stride(0) + column, matrix.stride(0), 1) : Matrix{};
    };
    return {epilogue_.activation,     epilogue_.low,      epilogue_.high, epilogue_.residual_first,
            from_there(at_.residual), from_there(at_.out)};
  }

  void load_bias(const Frame& frame, int64_t first, int64_t count, float* to) const {
    std::fill_n(to, round_up(count, width_), 0.0F);
    if (at_.bias) frame.kernels.convert(frame.matrix(at_.bias, first, 0, 1), {to}, 1, count);
  }

  void multiply_rows(const Frame& frame, int64_t first, int64_t end, Worker& worker) const {
    auto* const staged = reinterpret_cast<float*>(worker.scratch);
    float* const sums = staged + rows_ * staged_floats();
    float* const bias = sums + task_columns_;
    const bool is_staged = std::exchange(worker.holds, 0) == 0;
    if (at_.bias) load_bias(frame, first, end - first, bias);
    for (int64_t row = 0; row < rows_; ++row) {
      float* const numbers = staged + row * staged_floats();
      if (!is_staged) {
        std::copy_n(frame.elements<float>(at_.x, row * form_.depth), form_.depth, numbers);
        frame.kernels.stage_stored_row(form_, numbers);
      }
      frame.kernels.multiply_stored(columns_of(frame, first, end), numbers, sums);
      if (at_.bias) frame.kernels.loops[int(VectorFn::Add)](sums, sums, bias, bias, end - first);
      frame.kernels.finish(finish_at(frame, row, first), sums, 0, 1, end - first);
    }
  }

  void multiply_panel(const Frame& frame, int64_t row, int64_t column, float* scratch) const {
    const StoredWeights weights = columns_of(frame, column, std::min(column + width_, form_.columns));
    load_bias(frame, column, weights.columns, scratch);
    frame.kernels.widen_stored(weights, scratch + width_);
    const Finish finish = finish_at(frame, row, column);
    PanelProduct product{frame.address(at_.x, row * form_.depth),
                         row_offsets_.data(),
                         depth_offsets_.data(),
                         std::min(block_rows_, rows_ - row),
                         form_.depth,
                         weights.columns,
                         reinterpret_cast<const std::byte*>(scratch + width_),
                         scratch};
    product.finish = &finish;
    frame.kernels.multiply[int(Arithmetic::F32)](product);
  }

  StoredOperands at_;
  StoredWeights form_;
  Epilogue epilogue_;
  int64_t width_;
  int64_t rows_ = 0, block_rows_ = 1, task_columns_ = 1;
  std::vector<int32_t> row_offsets_, depth_offsets_;
};

/// Nothing unless the step takes the node.
std::optional<StoredWeights> stored_form(const Graph& graph, const Node& node) {
  constexpr int64_t kMostDepth = 1 << 20;  // Offsets must fit 32 bits.
  const auto* packed = node.as<op::PackedMatMul>();
  if (!packed && !node.as<op::MatMul>()) return std::nullopt;
  const Value& x = graph[node.inputs[0]];
  const Value& second = graph[node.inputs[1]];
  const auto is_plain = [&](ValueId id) { return graph[id].constant && !graph[id].quantization; };
  if (!is_real(x) || !is_real(graph[node.outputs[0]]) ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_plain)) {
    return std::nullopt;
  }
  const Shape shape = second.shape.numbers();
  if (packed)
    return StoredWeights{nullptr, packed->bits,  x.shape.back().number(), shape[0],
                         0,       packed->block, node.inputs.size() > 3};
  const bool is_bfloat = second.type == DType::BF16 && x.type == DType::F32;
  if ((second.type != DType::F16 && !is_bfloat) || shape.size() != 2 || second.count() == 0 || shape[0] > kMostDepth ||
      x.shape.back() != shape[0] || !has_few_rows(x)) {
    return std::nullopt;
  }
  return StoredWeights{nullptr, 16, shape[0], shape[1], 2 * shape[1], shape[0], false, is_bfloat};
}

}  // namespace

bool has_few_rows(const Value& x) { return x.count().typical() <= kMostTypicalRows * x.shape.back().typical(); }

bool lower_stored_product(Lowering& lowering, const Node& node, const Epilogue& epilogue, ValueId result) {
  const std::optional<StoredWeights> form = stored_form(lowering.graph, node);
  if (!form) return false;
  const Sizes& shape = lowering.graph[result].shape;
  const Shape order = row_major_order(shape.size());
  const Size rows = Sizes(shape.begin(), shape.end() - 1).count();
  const auto fits = [&](const View& view) {
    const std::optional<View> matrix = reshaped(view, {rows, view.shape.back()});
    return matrix && (view.shape.back() == 1 || matrix->strides[1] == 1);
  };
  const auto as_matrix = [&](const Operand& given) {
    const Operand usable = fits(given.view) ? given : lowering.copied(given, order, given.format);
    return usable.with(reshaped(usable.view, {rows, given.view.shape.back()}).value_or(View{}));
  };
  const Operand input = lowering.input(node.inputs[0]);
  const Operand x = as_matrix(input.format == Format{} ? lowering.dense(input) : lowering.copied(input, order, {}));
  Operand residual;
  if (epilogue.residual != kNone) {
    residual = lowering.input(epilogue.residual);
    residual = as_matrix(residual.with(broadcast_to(residual.view, shape)));
  }
  const Operand out = as_matrix(lowering.output(result, order, fits));
  const Operand bias = epilogue.bias != kNone ? lowering.input(epilogue.bias) : Operand{};
  const auto operand = [&](size_t index) {
    return index < node.inputs.size() ? lowering.input(node.inputs[index]) : Operand{};
  };
  const bool has_codes = form->bits < 16;
  const Operand weights = operand(has_codes ? 2 : 1);
  StoredOperands at{lowering.array(x),
                    lowering.array(out),
                    lowering.array(residual),
                    lowering.array(weights),
                    lowering.array(has_codes ? operand(1) : Operand{}),
                    lowering.array(operand(3)),
                    lowering.array(bias)};
  lowering.emit({fmt::format("stored{}", form->bits), DType::F32, rows * form->depth * form->columns},
                std::make_unique<StoredProductStep>(std::move(at), *form, epilogue, lowering.lanes()),
                {x, out, residual, bias, has_codes ? Operand{} : weights});
  return true;
}

}  // namespace pn::cpu
