// Depthwise convolution and pooling, in FP32 whatever the storage: they are bound by memory, not by arithmetic.
#include <algorithm>
#include <cmath>

#include "cpu/steps/panels.h"
#include "cpu/steps/row_step.h"
#include "cpu/steps/stage.h"

namespace pn::cpu {
namespace {

struct WindowBlocking {
  int64_t height, width, channels;
};

/// A convolution if `combine` is unset.
class WindowStep : public RowStep {
 public:
  WindowStep(Lowering& lowering, const Convolution& convolution, std::optional<op::Combine> combine,
             const WindowBlocking& limits)
      : RowStep(lowering, convolution), combine_(combine), lanes_(lowering.lanes()), limits_(limits) {
    if (!combine_) slice_channels();  // Weights fix them.
  }

  [[nodiscard]] std::unique_ptr<Step> copy() const override { return std::make_unique<WindowStep>(*this); }

  /// Returns where it then packs its weights in each run.
  Operand add_workspace(Lowering& lowering) {
    Operand workspace = lowering.workspace(weight_bytes());
    workspace_ = lowering.array(workspace);
    return workspace;
  }

  bool bind(const Fit& fit) override {
    if (!conv_.bind(fit)) return false;
    const Array& out = conv_.out;
    slice_channels();
    block_.width = std::min(out.extent(kWidth), round_up(even_share(out.extent(kWidth), limits_.width), 8));
    block_.height = even_share(out.extent(kHeight), limits_.height, out.count() > 16384 ? fit.threads : 1);
    stage_ = stage_for(block_.channels);
    last_stage_ = stage_for(round_up(out.extent(0) - (slices_ - 1) * block_.channels, lanes_));
    const bool has_whole_vectors = out.extent(0) % lanes_ == 0;
    reads_in_place_ = has_whole_vectors && conv_.x.format == Format{} && conv_.x.stride(0) == 1 && conv_.x.count() > 0;
    const Epilogue& epilogue = conv_.epilogue;
    writes_in_place_ = has_whole_vectors && out.format == Format{} && !conv_.residual && !epilogue.rounding &&
                       (epilogue.activation == Activation::None || epilogue.activation == Activation::Clamp);
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override { return stage_.bytes() + block_.width * block_.channels * 4; }
  [[nodiscard]] Packing packing() const override {
    if (combine_ || workspace_) return {};
    return {weight_bytes(), {conv_.weights, conv_.bias}, fmt::format("window {} {}", block_.channels, lanes_)};
  }

  void pack(const Frame& frame, std::byte* packed) const override {
    pack_weights(frame, reinterpret_cast<float*>(packed));
  }
  void prepare(const std::byte* packed) override { packed_ = packed; }

  void run(const Frame& frame) const override {
    if (workspace_) pack(frame, frame.address(workspace_));
    const auto* weights = reinterpret_cast<const float*>(workspace_ ? frame.address(workspace_) : packed_);
    const int64_t across = ceil_div(conv_.out.extent(kWidth), block_.width);
    const int64_t down = ceil_div(conv_.out.extent(kHeight), block_.height);
    frame.parallel(conv_.out.extent(kDepth) * down * across * slices_, [&](int64_t task, Worker& worker) {
      const int64_t block = task / slices_;
      const Triple at{block / across / down, block / across % down * block_.height, block % across * block_.width};
      const int64_t height = std::min(block_.height, conv_.out.extent(kHeight) - at[1]);
      run_block(frame, at, height, task % slices_, weights, worker.scratch);
    });
  }

  void run_pixels(const Frame& frame, int64_t first, int64_t end, std::byte* scratch) const override {
    const int64_t width = conv_.out.extent(kWidth);
    for (int64_t height = 0; first < end; first += height * width) {
      Triple at = position_of(first);
      height = std::min(block_.height, (end - first) / width);
      for (; at[2] < width; at[2] += block_.width) {
        for (int64_t slice = 0; slice < slices_; ++slice) {
          run_block(frame, at, height, slice, reinterpret_cast<const float*>(packed_), scratch);
        }
      }
    }
  }

 private:
  void slice_channels() {
    block_.channels = round_up(even_share(conv_.out.extent(0), limits_.channels), lanes_);
    slices_ = ceil_div(conv_.out.extent(0), block_.channels);
  }

  [[nodiscard]] int64_t slice_floats() const { return (conv_.taps() + 1) * block_.channels; }
  [[nodiscard]] int64_t weight_bytes() const { return slices_ * slice_floats() * 4; }
  [[nodiscard]] int64_t channels_of(int64_t slice) const {
    return std::min(block_.channels, conv_.out.extent(0) - slice * block_.channels);
  }

  [[nodiscard]] Stage stage_for(int64_t pitch) const {
    Stage stage(conv_, {}, block_.height, block_.width, pitch);
    if (combine_ == op::Combine::Max) stage.padding = -INFINITY;
    return stage;
  }

  void pack_weights(const Frame& frame, float* packed) const {
    const Array& weights = conv_.weights;
    for (int64_t slice = 0; slice < slices_; ++slice, packed += slice_floats()) {
      const int64_t first = slice * block_.channels;
      const int64_t channels = channels_of(slice);
      const int64_t pitch = round_up(channels, lanes_);
      std::fill_n(packed, slice_floats(), 0.0F);
      frame.kernels.convert(frame.matrix(conv_.bias, first * conv_.bias.stride(0), 0, conv_.bias.stride(0)), {packed},
                            1, channels);
      for (int64_t y = 0; y < conv_.kernel[1]; ++y) {
        frame.kernels.convert(frame.matrix(weights, first * weights.stride(0) + y * weights.stride(3),
                                           weights.stride(4), weights.stride(0)),
                              {packed + (1 + y * conv_.kernel[2]) * pitch, pitch}, conv_.kernel[2], channels);
      }
    }
  }

  void run_block(const Frame& frame, Triple at, int64_t height, int64_t slice, const float* weights,
                 std::byte* scratch) const {
    const Stage& stage = slice + 1 < slices_ ? stage_ : last_stage_;
    const int64_t first = slice * block_.channels;
    const int64_t channels = channels_of(slice);
    WindowRow row{.source_row_stride = stage.tap_rows * stage.row_bytes / 4,
                  .source_pixel_stride = stage.pixel_bytes / 4,
                  .end_inside = INT32_MAX,
                  .channels = stage.pixel_bytes / 4,
                  .kernel_height = conv_.kernel[1],
                  .kernel_width = conv_.kernel[2],
                  .stride = conv_.strides[2],
                  .dilation = conv_.dilations[2],
                  .out = reinterpret_cast<float*>(scratch + stage_.bytes()),
                  .out_pixel_stride = writes_in_place_ ? conv_.out.stride(kWidth) : stage.pixel_bytes / 4,
                  .width = std::min(block_.width, conv_.out.extent(kWidth) - at[2]),
                  .clamps = writes_in_place_ && conv_.epilogue.activation == Activation::Clamp,
                  .low = conv_.epilogue.low,
                  .high = conv_.epilogue.high};
    if (!combine_) {
      row.bias = weights + slice * slice_floats();
      row.weights = row.bias + row.channels;
    }
    if (!reads_in_place_) stage.fill(frame, conv_, first * conv_.x.stride(0), channels, at, height, row.width, scratch);
    Finish finish = conv_.finish(frame, {}, first, at);
    for (int64_t y = 0; y < height; ++y, ++at[1], conv_.move_down(finish)) {
      row.source = reinterpret_cast<const float*>(scratch + stage.output_offset(y, 0));
      if (reads_in_place_) aim_at_image(frame, at, first, row);
      if (writes_in_place_) row.out = static_cast<float*>(finish.out.data);
      if (combine_) {
        frame.kernels.pool(combine_ == op::Combine::Max ? Fold::Max : Fold::Sum, row);
      } else {
        frame.kernels.depthwise(row);
      }
      if (combine_ == op::Combine::Mean) divide_by_counts(row, at);
      if (!writes_in_place_) frame.kernels.finish(finish, row.out, row.channels, row.width, channels);
    }
  }

  /// Leaves out the kernel's rows that lie in the padding.
  void aim_at_image(const Frame& frame, const Triple& at, int64_t channel, WindowRow& row) const {
    const Array& x = conv_.x;
    const int64_t skipped = taps_before(1, at[1], 0);
    const int64_t top = at[1] * conv_.strides[1] - conv_.pads[1] + skipped * conv_.dilations[1];
    const int64_t left = at[2] * conv_.strides[2] - conv_.pads[2];
    row.source = reinterpret_cast<const float*>(frame.address(x, channel + pixel_offset(x, {at[0], top, left})));
    row.source_row_stride = conv_.dilations[1] * x.stride(kHeight);
    row.source_pixel_stride = x.stride(kWidth);
    row.first_inside = -left;
    row.end_inside = x.extent(kWidth) - left;
    row.kernel_height = taps_inside(1, at[1]);
    if (!combine_) row.weights = row.bias + (1 + skipped * row.kernel_width) * row.channels;
  }

  /// The taps of an output's window that lie before the input position `limit`.
  [[nodiscard]] int64_t taps_before(size_t axis, int64_t output, int64_t limit) const {
    const int64_t room = std::max<int64_t>(limit - output * conv_.strides[axis] + conv_.pads[axis], 0);
    return std::min(conv_.kernel[axis], conv_.dilations[axis] == 1 ? room : ceil_div(room, conv_.dilations[axis]));
  }
  [[nodiscard]] int64_t taps_inside(size_t axis, int64_t output) const {
    return taps_before(axis, output, conv_.x.extent(axis + 1)) - taps_before(axis, output, 0);
  }

  void divide_by_counts(const WindowRow& row, const Triple& at) const {
    const int64_t rows = taps_inside(1, at[1]);
    for (int64_t x = 0; x < row.width; ++x) {
      const float factor = 1 / static_cast<float>(rows * taps_inside(2, at[2] + x));
      float* const pixel = row.out + x * row.out_pixel_stride;
      for (float* sum = pixel; sum < pixel + row.channels; sum += 4) {
        for (int lane = 0; lane < 4; ++lane) sum[lane] *= factor;
      }
    }
  }

  std::optional<op::Combine> combine_;
  int64_t lanes_;
  WindowBlocking limits_, block_{};
  int64_t slices_ = 0;
  bool reads_in_place_ = false, writes_in_place_ = false;
  Stage stage_, last_stage_;
  const std::byte* packed_ = nullptr;
};

void emit_window(Lowering& lowering, const Convolution& convolution, std::optional<op::Combine> combine,
                 const WindowBlocking& limits, const std::string& name) {
  auto step = std::make_unique<WindowStep>(lowering, convolution, combine, limits);
  const Operand workspace =
      combine || convolution.has_constant_weights(lowering) ? Operand{} : step->add_workspace(lowering);
  lowering.emit({name, convolution.out.format.type, combine ? 0 : convolution.multiply_adds()}, std::move(step),
                convolution.touched(workspace));
}

constexpr WindowBlocking kWindowBlockings[] = {{16, 64, 64}, {8, 24, 32}, {8, 128, 128}, {32, 256, 32}};

}  // namespace

std::vector<Tactic> depthwise_tactics(const Lowering& /*lowering*/, const Convolution& /*convolution*/) {
  std::vector<Tactic> tactics;
  for (const WindowBlocking& limits : kWindowBlockings) {
    const auto emit = [limits](Lowering& target, const Convolution& problem, const std::string& name) {
      emit_window(target, problem, std::nullopt, limits, name);
    };
    tactics.push_back({fmt::format("depthwise_{}x{}x{}", limits.height, limits.width, limits.channels), emit});
  }
  return tactics;
}

bool lower_pool(Lowering& lowering, const Node& node) {
  const auto* pool = node.as<op::Pool>();
  if (!pool || pool->kernel.size() > 2 || !has_real_operands(lowering.graph, node)) return false;
  Operand x = lowering.input(node.inputs[0]);
  op::Window window = pool->window;
  Shape kernel = pool->kernel;
  const Operand out = output_with_adjacent(lowering, node.outputs[0], 1);
  if (kernel.size() == 2 && kernel[0] * kernel[1] >= 25) {  // Along the rows first, then down the columns.
    const Operand rows =
        lowering.temporary({x.extent(0), x.extent(1), x.extent(2), out.extent(3)}, channels_last_order(4), {});
    const op::Window along{{1, window.strides[1]}, window.dilations, {0, window.pad_before[1]}, {}};
    emit_window(lowering, sliding_window(x, rows, {}, along, {1, kernel[1]}, 1), pool->combine, kWindowBlockings[0],
                "pool");
    x = rows;
    kernel[1] = window.strides[1] = 1;
    window.pad_before[1] = 0;
  }
  emit_window(lowering, sliding_window(x, out, {}, window, kernel, 1), pool->combine, kWindowBlockings[0], "pool");
  return true;
}

}  // namespace pn::cpu
