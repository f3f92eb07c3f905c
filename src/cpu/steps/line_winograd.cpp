// A convolution along one axis, as in models of sound, by Winograd's method: four outputs of r taps take r + 3
// multiplications instead of 4 r. A filter of more than five taps is cut into pieces of four. Each piece then reads the
// transformed inputs of the next tile, and all add up before the one transform back.
#include <algorithm>

#include "cpu/kernels/line_transforms.h"
#include "cpu/steps/panels.h"
#include "cpu/steps/stage.h"

namespace pn::cpu {
namespace {

struct FilterPieces {
  int64_t taps, count, points;

  explicit FilterPieces(int64_t kernel)
      : taps(kernel <= 5 ? kernel : kLineTile), count(ceil_div(kernel, taps)), points(taps + kLineTile - 1) {}
};

/// With a dilation of d, d tiles interleave in a span of 4 d outputs.
class LineWinogradStep : public CopyableStep<LineWinogradStep> {
 public:
  LineWinogradStep(Lowering& lowering, const Convolution& convolution, int64_t most_tiles)
      : conv_(lowering, convolution),
        pieces_(conv_.kernel[2]),
        dilation_(conv_.dilations[2]),
        most_spans_(std::max<int64_t>(most_tiles / dilation_, 1)),
        depth_(pieces_.count * conv_.x.extent(0)),
        pitch_(round_up(conv_.x.extent(0), lowering.lanes())),
        panels_{conv_.out.extent(0), pieces_.points * depth_,
                best_panel_width(lowering.isa.kernels.tiles, conv_.out.extent(0)), lowering.lanes()} {}

  [[nodiscard]] Packing packing() const override {
    return {panels_.bytes() + panels_.padded_columns() * 4,
            {conv_.weights, conv_.bias},
            fmt::format("line winograd {} {}", panels_.width, panels_.lanes)};
  }

  void pack(const Frame& frame, std::byte* packed) const override {
    if (conv_.bias) {
      frame.kernels.convert(frame.matrix(conv_.bias, 0, 0, conv_.bias.stride(0)), {packed + panels_.bytes()}, 1,
                            panels_.columns);
    }
    frame.parallel(panels_.count(), [&](int64_t panel, Worker&) {
      for (int64_t step = 0; step < depth_; ++step) {
        transform_weights(frame, panel, step, reinterpret_cast<float*>(packed + panels_.offset(panel)));
      }
    });
  }

  void prepare(const std::byte* packed) override {
    packed_ = packed;
    space_evenly(row_offsets_, most_spans_ * dilation_, pitch_ * 4);
    for (int64_t step = 0, channels = conv_.x.extent(0); step < depth_; ++step) {
      depth_offsets_.push_back(static_cast<int32_t>((step / channels * dilation_ * pitch_ + step % channels) * 4));
    }
  }

  bool bind(const Fit& fit) override {
    if (!conv_.bind(fit)) return false;
    const int64_t spans = ceil_div(conv_.out.extent(kWidth), kLineTile * dilation_);
    const int64_t parts = ceil_div(pixel_shares(panels_, lines() * spans * dilation_, fit.threads), lines());
    tiles_ = even_share(spans, most_spans_, parts) * dilation_;
    blocks_across_ = ceil_div(spans * dilation_, tiles_);
    // Odd numbers of cache lines, so that a tile's planes fall into different cache sets.
    input_plane_ = round_up(input_tiles(tiles_) * pitch_, 16) | 16;
    output_plane_ = round_up(tiles_ * panels_.width, 16) | 16;
    stage_ = Stage(conv_, {}, 1, staged_outputs(tiles_), pitch_);
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return stage_.bytes() + (pieces_.points * (input_plane_ + output_plane_) + kLineTile * tiles_ * panels_.width) * 4;
  }

  void run(const Frame& frame) const override {
    frame.parallel(lines() * blocks_across_ * panels_.count(), [&](int64_t task, Worker& worker) {
      const int64_t block = task / panels_.count();
      const int64_t line = block / blocks_across_;
      const Triple at{line / conv_.out.extent(kHeight), line % conv_.out.extent(kHeight),
                      block % blocks_across_ * tiles_ * kLineTile};
      const int64_t outputs = std::min(tiles_ * kLineTile, conv_.out.extent(kWidth) - at[2]);
      const int64_t tiles = ceil_div(outputs, kLineTile * dilation_) * dilation_;
      auto* inputs = reinterpret_cast<float*>(worker.scratch + stage_.bytes());
      if (std::exchange(worker.holds, block) != block) transform_inputs(frame, at, tiles, worker.scratch, inputs);
      multiply(frame, at, outputs, tiles, task % panels_.count(), inputs);
    });
  }

 private:
  [[nodiscard]] int64_t lines() const { return conv_.out.extent(kDepth) * conv_.out.extent(kHeight); }
  [[nodiscard]] int64_t input_tiles(int64_t tiles) const { return tiles + (pieces_.count - 1) * dilation_; }
  /// As many as read all that the tiles do, whose last piece may reach past the filter.
  [[nodiscard]] int64_t staged_outputs(int64_t tiles) const {
    return tiles * kLineTile + (pieces_.count * pieces_.taps - conv_.kernel[2]) * dilation_;
  }

  /// For one piece of one input channel, and the output channels of a panel.
  void transform_weights(const Frame& frame, int64_t panel, int64_t step, float* packed) const {
    static constexpr LineTransforms kForms[] = {LineTransforms(6), LineTransforms(7), LineTransforms(8)};
    constexpr int64_t kMost = int64_t{kWideTiles.lanes} * kWideTiles.widest_panel;
    const Array& weights = conv_.weights;
    const int64_t first_tap = step / conv_.x.extent(0) * pieces_.taps;
    const int64_t count = std::min(pieces_.taps, conv_.kernel[2] - first_tap);
    const int64_t width = panels_.step_bytes(panel) / 4;
    const int64_t offset = panel * panels_.width * weights.stride(0) + step % conv_.x.extent(0) * weights.stride(1) +
                           first_tap * weights.stride(4);
    float taps[5][kMost] = {};
    frame.kernels.convert(frame.matrix(weights, offset, weights.stride(4), weights.stride(0)), {taps, kMost}, count,
                          panels_.columns_of(panel));
    for (int64_t point = 0; point < pieces_.points; ++point) {
      const float* factors = kForms[pieces_.points - 6].weights[point];
      float sums[kMost] = {};
      for (int64_t tap = 0; tap < count; ++tap) {
        for (int64_t i = 0; i < kMost; ++i) sums[i] += factors[tap] * taps[tap][i];
      }
      std::copy_n(sums, width, packed + (point * depth_ + step) * width);
    }
  }

  /// Reads the line in place, but for the blocks that touch its padding.
  void transform_inputs(const Frame& frame, const Triple& at, int64_t tiles, std::byte* scratch, float* planes) const {
    const Array& x = conv_.x;
    LineTiles line{reinterpret_cast<float*>(scratch),
                   pitch_,
                   dilation_,
                   planes,
                   input_plane_,
                   pitch_,
                   x.extent(0),
                   input_tiles(tiles)};
    const int64_t left = at[2] - conv_.pads[2];
    const int64_t end = left + staged_outputs(tiles) + (conv_.kernel[2] - 1) * dilation_;
    if (x.format == Format{} && x.stride(0) == 1 && left >= 0 && end <= x.extent(kWidth)) {
      line.pixels = frame.elements<float>(x, pixel_offset(x, {at[0], at[1], left}));
      line.pixel_stride = x.stride(kWidth);
    } else {
      stage_.fill(frame, conv_, 0, x.extent(0), at, 1, staged_outputs(tiles), scratch);
    }
    frame.kernels.line_input(static_cast<int>(pieces_.points), line);
  }

  void multiply(const Frame& frame, const Triple& at, int64_t outputs, int64_t tiles, int64_t panel,
                float* inputs) const {
    float* const planes = inputs + pieces_.points * input_plane_;
    float* const pixels = planes + pieces_.points * output_plane_;
    PanelProduct product{nullptr, row_offsets_.data(), depth_offsets_.data(), tiles, depth_, panels_.columns_of(panel)};
    product.upcoming = packed_ + panels_.offset(panel);
    product.upcoming_bytes = depth_ * panels_.step_bytes(panel);
    product.sums_stride = panels_.width;
    for (int64_t point = 0; point < pieces_.points; ++point) {
      product.source = reinterpret_cast<const std::byte*>(inputs + point * input_plane_);
      product.sums = planes + point * output_plane_;
      product.panel = std::exchange(product.upcoming, product.upcoming + product.upcoming_bytes);
      frame.kernels.multiply[int(Arithmetic::F32)](product);
    }
    const int64_t first = panel * panels_.width;
    const float* bias = reinterpret_cast<const float*>(packed_ + panels_.bytes()) + first;
    frame.kernels.line_output(
        static_cast<int>(pieces_.points),
        {pixels, panels_.width, dilation_, planes, output_plane_, panels_.width, product.columns, tiles, bias});
    frame.kernels.finish(conv_.finish(frame, {}, first, at), pixels, panels_.width, outputs, product.columns);
  }

  BoundConvolution conv_;
  FilterPieces pieces_;
  int64_t dilation_, most_spans_, depth_, pitch_;
  Panels panels_;
  int64_t tiles_ = 0, blocks_across_ = 0, input_plane_ = 0, output_plane_ = 0;
  Stage stage_;
  const std::byte* packed_ = nullptr;
  std::vector<int32_t> row_offsets_, depth_offsets_;
};

}  // namespace

std::vector<Tactic> line_winograd_tactics(const Lowering& lowering, const Convolution& convolution, bool& promising) {
  const Operand& x = convolution.x;
  const Operand& out = convolution.out;
  const int64_t kernel = convolution.kernel[2];
  const int64_t dilation = convolution.dilations[2];
  if (convolution.arithmetic != Arithmetic::F32 || convolution.taps() != kernel || kernel < 3 || kernel > 64 ||
      dilation > 32 || convolution.strides != Triple{1, 1, 1} || convolution.pads[0] != 0 || convolution.pads[1] != 0 ||
      x.extent(kDepth) != out.extent(kDepth) || x.extent(kHeight) != out.extent(kHeight) ||
      !convolution.repeats.empty() || !convolution.has_constant_weights(lowering) || !x.extent(0).is_number() ||
      !out.extent(0).is_number() || x.extent(0).number() < 8 || x.extent(0).number() > 8192) {
    return {};
  }
  const FilterPieces pieces(kernel);
  const int64_t channels = x.extent(0).number();
  // The transforms must be a small part of the work, and many tiles must share the larger weights.
  promising = std::min(channels, out.extent(0).number()) >= 32 &&
              out.extent(kWidth).typical() >= std::max<int64_t>(128, 16 * dilation);
  const int64_t usual = std::clamp<int64_t>((192 << 10) / (pieces.points * channels * 4) / 12 * 12, 36, 60);
  std::vector<Tactic> tactics;
  for (const int64_t tiles : {usual, usual / 2, usual * 2}) {
    const auto emit = [tiles](Lowering& target, const Convolution& problem, const std::string& name) {
      target.emit({name, DType::F32, problem.multiply_adds()},
                  std::make_unique<LineWinogradStep>(target, problem, tiles), problem.touched());
    };
    tactics.push_back({fmt::format("winograd_line_{}", tiles), emit});
  }
  return tactics;
}

}  // namespace pn::cpu
