// A convolution or pool that can also compute some of its pixels on one thread, as a link of a chain.
#pragma once

#include "cpu/steps/convolution.h"

namespace pn::cpu {

class RowStep : public Step {
 public:
  RowStep(Lowering& lowering, const Convolution& convolution)
      : conv_(lowering, convolution), stated_(std::make_shared<Convolution>(convolution)) {}

  [[nodiscard]] const Convolution& stated() const { return *stated_; }
  [[nodiscard]] const BoundConvolution& bound() const { return conv_; }
  [[nodiscard]] bool packs_in_each_run() const { return static_cast<bool>(workspace_); }

  /// Pixels count along the width, then the height, then the depth. These are whole rows of one image, unless it takes
  /// any and is pixelwise.
  virtual void run_pixels(const Frame& frame, int64_t first, int64_t end, std::byte* scratch) const = 0;
  [[nodiscard]] virtual bool takes_any_pixels() const { return false; }

 protected:
  [[nodiscard]] Triple position_of(int64_t pixel) const {
    const int64_t row = pixel / conv_.out.extent(kWidth);
    return {row / conv_.out.extent(kHeight), row % conv_.out.extent(kHeight), pixel % conv_.out.extent(kWidth)};
  }

  BoundConvolution conv_;
  Array workspace_;  // For weights that must be packed in each run.

 private:
  std::shared_ptr<const Convolution> stated_;
};

constexpr int64_t kBandBytes = 256 << 10;  // For all that lies between a chain's layers.

/// Whether each output pixel reads just the input pixel of its own number, whatever image they came from.
bool is_pixelwise(const Convolution& convolution);

/// Runs layers depth first: a band of rows passes through all of them before the next. What lies between two layers is
/// then a few rows in each thread's cache, and has no buffer. Each but the first must read all that the one before
/// writes.
std::unique_ptr<Step> make_chain(std::vector<std::shared_ptr<const RowStep>> links, size_t buffers);

}  // namespace pn::cpu
