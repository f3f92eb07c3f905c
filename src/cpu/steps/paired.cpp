// A matrix product in FP32 by Winograd's inner product, for cores whose adders would idle beside their multipliers:
//
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for a row and once for a column. Half of the depth is taken in such pairs.
// That is accurate only where a and b are of one size, so the weights' rows and columns and the input's rows are scaled
// to about 1. The error is then relative to the size of a row of results, and not to each of them.
#include <algorithm>
#include <cmath>

#include "cpu/steps/convolution.h"
#include "cpu/steps/panels.h"

namespace pn::cpu {
namespace {

class PairedStep : public CopyableStep<PairedStep> {
 public:
  PairedStep(Lowering& lowering, const Convolution& convolution, int64_t most_rows)
      : conv_(lowering, convolution),
        lanes_(lowering.lanes()),
        width_(2 * lanes_),
        depth_(round_up(conv_.x.extent(0), lanes_)),
        panels_(ceil_div(conv_.out.extent(0), width_)),
        tile_rows_(paired_tile_rows(static_cast<int>(lanes_))),
        most_rows_(most_rows),
        allowed_fetches_(Fetches::allowed(lowering)) {}

  /// The panels, and then what the input's columns are multiplied by.
  [[nodiscard]] Packing packing() const override {
    return {(panels_ * panel_floats() + depth_) * 4, {conv_.weights, conv_.bias}, fmt::format("paired {}", lanes_)};
  }

  void pack(const Frame& frame, std::byte* packed) const override {
    auto* panels = reinterpret_cast<float*>(packed);
    float* factors = panels + panels_ * panel_floats();
    frame.parallel(panels_, [&](int64_t panel, Worker&) { copy_panel(frame, panel, panels + panel * panel_floats()); });
    frame.parallel(depth_ / 4, [&](int64_t quad, Worker&) { balance_rows(panels, quad, factors); });
    frame.parallel(panels_, [&](int64_t panel, Worker&) { balance_and_pair_columns(panels + panel * panel_floats()); });
  }

  void prepare(const std::byte* packed) override { packed_ = reinterpret_cast<const float*>(packed); }

  bool bind(const Fit& fit) override {
    if (!conv_.bind(fit)) return false;
    rows_ = conv_.out.extent(kWidth);
    block_rows_ = round_up(even_share(rows_, most_rows_), tile_rows_);
    blocks_ = ceil_div(rows_, block_rows_);
    stages_together_ = fit.threads > 1 && (blocks_ == 1 || 4 * blocks_ <= fit.threads);
    fetches_outputs_ = allowed_fetches_.useful(conv_, fit.threads).outputs;
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override { return block_rows_ / tile_rows_ * tile_floats() * 4; }

  void run(const Frame& frame) const override {
    if (!stages_together_) {
      return frame.parallel(blocks_ * panels_, [&](int64_t task, Worker& worker) {
        const int64_t index = task / panels_;
        const Block block = block_at(index, worker.scratch);
        if (std::exchange(worker.holds, index) != index) {
          for (int64_t tile = 0; tile < block.tiles; ++tile) stage(frame, block, tile);
        }
        multiply(frame, block, task % panels_);
      });
    }
    for (int64_t index = 0; index < blocks_; ++index) {
      const Block block = block_at(index, frame.workers[0].scratch);
      frame.parallel(block.tiles, [&](int64_t tile, Worker&) { stage(frame, block, tile); });
      frame.parallel(panels_, [&](int64_t panel, Worker&) { multiply(frame, block, panel); });
    }
  }

 private:
  struct Block {
    int64_t first, rows, tiles;
    float* staged;
  };
  using Columns = std::array<float, size_t{2} * kWideTiles.lanes>;

  [[nodiscard]] int64_t panel_floats() const { return (3 + depth_) * width_; }
  [[nodiscard]] int64_t tile_floats() const { return round_up(kPairedHeader + depth_ * tile_rows_, 16); }
  [[nodiscard]] int64_t columns_of(int64_t panel) const {
    return std::min(width_, conv_.out.extent(0) - panel * width_);
  }
  [[nodiscard]] Block block_at(int64_t index, std::byte* scratch) const {
    const int64_t rows = std::min(block_rows_, rows_ - index * block_rows_);
    return {index * block_rows_, rows, ceil_div(rows, tile_rows_), reinterpret_cast<float*>(scratch)};
  }

  void copy_panel(const Frame& frame, int64_t panel, float* packed) const {
    const Array& weights = conv_.weights;
    frame.kernels.convert(
        frame.matrix(weights, panel * width_ * weights.stride(0), weights.stride(1), weights.stride(0)),
        {packed + 3 * width_, width_}, conv_.x.extent(0), columns_of(panel));
    if (!conv_.bias) return;
    frame.kernels.convert(frame.matrix(conv_.bias, panel * width_ * conv_.bias.stride(0), 0, conv_.bias.stride(0)),
                          {packed + 2 * width_}, 1, columns_of(panel));
  }

  /// What brings numbers of this size to about 1. Those too small to invert count as zero.
  static float inverse_of(float size) { return std::abs(size) < 0x1p-120F ? 0 : 1 / size; }

  /// Moves the sizes of four rows of weights into `factors`.
  void balance_rows(float* panels, int64_t quad, float* factors) const {
    for (int64_t step = 4 * quad; step < 4 * quad + 4; ++step) {
      const auto for_fours = [&](const auto& visit) {
        for (int64_t panel = 0; panel < panels_; ++panel) {
          float* row = panels + panel * panel_floats() + (3 + step) * width_;
          for (float* four = row; four < row + width_; four += 4) {
            for (int i = 0; i < 4; ++i) visit(four[i], i);
          }
        }
      };
      float totals[4] = {};
      for_fours([&](float weight, int i) { totals[i] += std::abs(weight); });
      const float size = (totals[0] + totals[1] + totals[2] + totals[3]) / static_cast<float>(conv_.out.extent(0));
      // Every other pair has a sign turned, or the unwanted terms of positive inputs would pile up.
      factors[step] = step % 8 == 1 ? -size : size;
      for_fours([inverse = inverse_of(factors[step])](float& weight, int) { weight *= inverse; });
    }
  }

  /// Fills in the panel's first two rows: what the sums start from, and the columns' sizes.
  void balance_and_pair_columns(float* panel) const {
    const int64_t width = width_;
    float* const begin = panel + 3 * width;
    const float* const end = panel + panel_floats();
    Columns sizes{}, inverses{}, products{};
    for (const float* row = begin; row < end; row += width) {
      for (int64_t i = 0; i < width; ++i) sizes[i] += std::abs(row[i]);
    }
    for (int64_t i = 0; i < width; ++i) inverses[i] = inverse_of(sizes[i] /= static_cast<float>(depth_));
    for (float* row = begin; row < end; row += 4 * width) {
      for (int64_t step = 0; step < 4; ++step) {
        for (int64_t i = 0; i < width; ++i) row[step * width + i] *= inverses[i];
      }
      for (int64_t i = 0; i < width; ++i) products[i] -= row[i] * row[width + i];
      for (float* pair : {row, row + width}) {
        for (int64_t i = 0; i < lanes_; ++i) pair[lanes_ + i] -= pair[i];
      }
    }
    std::copy_n(products.begin(), width, panel);
    std::copy_n(sizes.begin(), width, panel + width);
  }

  /// The first tiles have one row more than the others.
  void stage(const Frame& frame, const Block& block, int64_t tile) const {
    const int64_t least = block.rows / block.tiles;
    const int64_t longer = block.rows % block.tiles;
    const int64_t first = block.first + tile * least + std::min(tile, longer);
    for (int64_t slot = 0; slot < least + (tile < longer); ++slot) {
      frame.kernels.stage_paired_row(frame.elements<float>(conv_.x, (first + slot) * conv_.x.stride(kWidth)),
                                     conv_.x.extent(0), packed_ + panels_ * panel_floats(), slot,
                                     block.staged + tile * tile_floats());
    }
  }

  void multiply(const Frame& frame, const Block& block, int64_t panel) const {
    const Finish finish = conv_.finish(frame, {}, panel * width_, {0, 0, block.first});
    frame.kernels.multiply_paired({block.staged, tile_floats(), block.tiles, block.rows, depth_, columns_of(panel),
                                   packed_ + panel * panel_floats(), &finish, fetches_outputs_});
  }

  BoundConvolution conv_;
  int64_t lanes_, width_, depth_, panels_, tile_rows_, most_rows_;
  Fetches allowed_fetches_;
  int64_t rows_ = 0, block_rows_ = 0, blocks_ = 0;
  bool stages_together_ = false, fetches_outputs_ = false;
  const float* packed_ = nullptr;
};

}  // namespace

std::vector<Tactic> paired_tactics(const Lowering& lowering, const Convolution& convolution, bool& promising) {
  const Operand& x = convolution.x;
  const Operand& out = convolution.out;
  const auto is_one_row = [&](const Operand& image) {
    return image.extent(kDepth) == 1 && image.extent(kHeight) == 1 && image.extent(kWidth) == out.extent(kWidth);
  };
  if (convolution.arithmetic != Arithmetic::F32 || convolution.taps() != 1 || convolution.strides != Triple{1, 1, 1} ||
      convolution.pads != Triple{} || !convolution.repeats.empty() || !convolution.has_constant_weights(lowering) ||
      !is_one_row(x) || !is_one_row(out) || x.format != Format{} || x.stride(0) != 1 || !x.extent(0).is_number() ||
      !out.extent(0).is_number() || x.extent(0).number() < 128 || out.extent(0).number() < 128) {
    return {};
  }
  const int64_t depth = x.extent(0).number();
  // Scaling the input must be a small part of the work, and the weights' traffic must not be all of it.
  promising = lowering.isa.spare_adders && out.extent(0).number() >= 256 && convolution.pixels().high() >= 16;
  const int64_t usual = std::clamp<int64_t>((192 << 10) / (depth * 4) / 30 * 30, 60, 240);
  std::vector<Tactic> tactics;
  for (const int64_t rows : {usual, usual / 2, usual * 2}) {
    if (rows != usual && std::min(rows, usual) >= convolution.pixels().high()) continue;
    const auto emit = [rows](Lowering& target, const Convolution& problem, const std::string& name) {
      target.emit({name, DType::F32, problem.multiply_adds()}, std::make_unique<PairedStep>(target, problem, rows),
                  problem.touched());
    };
    tactics.push_back({fmt::format("paired_{}", rows), emit});
  }
  return tactics;
}

}  // namespace pn::cpu
