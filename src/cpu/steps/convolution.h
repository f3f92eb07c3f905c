// Conv, ConvTranspose, MatMul and Pool in one form: a window that slides over three spatial axes. A matrix product is
// a 1x1 convolution whose pixels are its rows.
#pragma once

#include "cpu/lower/lowering.h"

namespace pn::cpu {

using Triple = std::array<int64_t, 3>;
inline constexpr size_t kDepth = 1, kHeight = 2, kWidth = 3;  // Axes of an image, after its channels.

/// What is the same at all sizes.
struct ConvolutionForm {
  Triple kernel{1, 1, 1}, strides{1, 1, 1}, dilations{1, 1, 1}, pads{};
  Arithmetic arithmetic = Arithmetic::F32;
  std::vector<float> weight_scales;  // For Int8: one, or one for each output channel.
  Epilogue epilogue;

  [[nodiscard]] int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }
};

struct Convolution : ConvolutionForm {
  /// An axis along which the whole is repeated: groups, images, or a batch of matrices. Strides are in elements.
  struct Repeat {
    Size count, x, out, residual;
    bool has_own_weights = false;
    Size weights, bias, scales;
  };

  Operand x;                    // [C, D, H, W]
  Operand out, residual;        // [K, D, H, W], with adjacent channels. The residual may be unset.
  Operand weights;              // [K, C, D, H, W]; for a depthwise convolution, C is 1.
  Operand bias;                 // [K], or unset.
  std::vector<Repeat> repeats;  // The outermost first. None has the count 1.

  [[nodiscard]] Size pixels() const { return out.extent(kDepth) * out.extent(kHeight) * out.extent(kWidth); }
  /// How many different weights the repeats have.
  [[nodiscard]] Size sets() const;
  [[nodiscard]] Size multiply_adds() const;
  /// Whether the weights and the bias can be packed once.
  [[nodiscard]] bool has_constant_weights(const Lowering& lowering) const;
  /// What a step reads and writes in a run. With a workspace, it packs the weights there.
  [[nodiscard]] std::vector<Operand> touched(const Operand& workspace = {}) const;
};

/// A Convolution at the present sizes.
class BoundConvolution : public ConvolutionForm {
 public:
  /// One image of one group, or one matrix of a batch. Offsets are in elements.
  struct Item {
    int64_t x = 0, out = 0, residual = 0;
    int64_t set = 0;
  };
  /// The weights of one group.
  struct WeightSet {
    int64_t weights = 0, bias = 0, scales = 0;
  };

  BoundConvolution(Lowering& lowering, const Convolution& convolution);
  /// False if it has no outputs. Its input may be empty even so.
  bool bind(const Fit& fit);

  [[nodiscard]] int64_t items() const { return items_; }
  [[nodiscard]] int64_t sets() const { return sets_; }
  [[nodiscard]] Item item(int64_t index) const;
  [[nodiscard]] WeightSet set(int64_t index) const;

  [[nodiscard]] int64_t pixels() const { return out.extent(kDepth) * out.extent(kHeight) * out.extent(kWidth); }
  [[nodiscard]] int64_t multiply_adds() const { return items_ * pixels() * weights.count(); }
  [[nodiscard]] bool reads_padding() const;
  /// For the pixels of a row from `at` on, and the channels from `channel` on.
  [[nodiscard]] Finish finish(const Frame& frame, const Item& item, int64_t channel, const Triple& at) const;
  void move_down(Finish& finish) const {
    finish.out.data = static_cast<std::byte*>(finish.out.data) + out.stride(kHeight) * out.format.bytes();
    if (!residual) return;
    finish.residual.data =
        static_cast<std::byte*>(finish.residual.data) + residual.stride(kHeight) * residual.format.bytes();
  }

  Array x, out, residual, weights, bias;

 private:
  struct Repeat {
    Numbers numbers;  // As Convolution::Repeat lists them.
    bool has_own_weights;
  };
  void count_items();

  std::vector<Repeat> repeats_;  // The innermost first.
  int64_t items_ = 1, sets_ = 1;
};

/// Fills in all but the weights, from [N, C, ...] operands. Groups are the last repeat. The images of a batch become
/// the depth axis where that is free, and else a repeat.
Convolution sliding_window(const Operand& x, const Operand& out, const Operand& residual, const op::Window& window,
                           const Shape& kernel, int64_t groups);

/// Where a node writes `result`, with the elements along `channel_axis` adjacent.
Operand output_with_adjacent(Lowering& lowering, ValueId result, int64_t channel_axis);

inline int64_t pixel_offset(const Array& image, const Triple& at) {
  return at[0] * image.stride(kDepth) + at[1] * image.stride(kHeight) + at[2] * image.stride(kWidth);
}

/// What a step fetches into the cache ahead of need.
struct Fetches {
  bool inputs = false, outputs = false;

  static Fetches allowed(Lowering& lowering);
  /// Those of these that are worth it at the present sizes.
  [[nodiscard]] Fetches useful(const BoundConvolution& convolution, int threads) const;
};
/// One of `shares` parts of a region.
Region share_of(Region region, int64_t share, int64_t shares);

/// A way to run a convolution, under the name that routes use for it.
struct Tactic {
  std::string name;
  std::function<void(Lowering&, const Convolution&, const std::string& name)> emit;
};

// Each lists those that suit the convolution, the most promising first.
std::vector<Tactic> direct_tactics(const Lowering& lowering, const Convolution& convolution);
std::vector<Tactic> depthwise_tactics(const Lowering& lowering, const Convolution& convolution);
/// In these three, `promising` tells whether the first is likely to beat the direct tactics.
std::vector<Tactic> winograd_tactics(const Lowering& lowering, const Convolution& convolution, bool& promising);
std::vector<Tactic> line_winograd_tactics(const Lowering& lowering, const Convolution& convolution, bool& promising);
std::vector<Tactic> paired_tactics(const Lowering& lowering, const Convolution& convolution, bool& promising);
std::vector<Tactic> onednn_tactics(const Lowering& lowering, const Convolution& convolution);

}  // namespace pn::cpu
