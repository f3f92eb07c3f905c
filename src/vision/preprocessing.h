// How a picture becomes a model's input. Calibration, gates and deployment all use this one description.
#pragma once

#include <optional>

#include "graph/tensor.h"
#include "vision/image.h"
#include "vision/interface.h"

namespace pn::vision {

enum class Fit : uint8_t {
  Letterbox,  // Whole and centred, with padding.
  TopLeft,    // Whole, with padding to the right and below.
  Stretch,
  Crop,  // The centre fills the input.
};

/// Where a picture lies on the model's input, once resized.
struct Placement {
  int source_width = 0, source_height = 0;
  int width = 0, height = 0;
  int left = 0, top = 0;  // Negative where it is cropped.
  double scale_x = 1, scale_y = 1;
};

/// One row or column of the model's input, as a blend of two of the picture's.
struct Tap {
  int32_t first = 0, second = 0;
  int32_t first_weight = 0, second_weight = 0;  // They add up to kTapUnit, or are both 0 in the padding.
};
inline constexpr int32_t kTapUnit = 2048;

/// For `count` rows or columns, of which `resized` from `start` on show the picture's `source`.
std::vector<Tap> taps_for(int count, int start, int resized, int source);

struct Preprocessing {
  // From the input's port.
  int width = 0, height = 0, channels = 3, batch = 1;
  bool channels_last = false;

  Fit fit = Fit::Letterbox;
  bool bgr = false;
  int pad = 114;
  // input = (pixel - mean) / deviation, for pixels from 0 to 255 and channels in the input's order.
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> deviation{255, 255, 255};

  /// Settings separated by commas, each a preset (ultralytics, yolox, imagenet) or one of
  /// fit:letterbox|topleft|stretch|crop, order:rgb|bgr, pad:N, mean:A[/B/C], std:A[/B/C].
  void apply(std::string_view settings);
  /// Every setting, as apply() reads them.
  [[nodiscard]] std::string text() const;

  [[nodiscard]] Placement place(int source_width, int source_height) const;
  /// [channels, 256]: what each pixel value becomes.
  [[nodiscard]] Tensor levels(DType type) const;
  /// Resizes bilinearly, as OpenCV does, into entry `slot` of a batch that has the input's shape and type.
  Placement write(const Frame& frame, Tensor& input, int slot) const;
};

inline constexpr std::string_view kPreprocessingKey = "pacenote.preprocess";

/// The shares of red, green and blue in grey, out of 2^15.
inline constexpr std::array<int32_t, 3> kLuma{9798, 19235, 3735};

/// Only what the port says. Nothing unless the model's first input is an image.
std::optional<Preprocessing> image_layout_of(const Interface& model);
/// The recorded preprocessing, else the one that the model suggests. Nothing unless its first input is an image.
std::optional<Preprocessing> preprocessing_of(const Interface& model);

}  // namespace pn::vision
