#include "vision/preprocessing.h"

#include <algorithm>
#include <cmath>

#include "vision/head.h"
#include "vision/text.h"

namespace pn::vision {
namespace {

constexpr std::array<std::string_view, 4> kFitNames{"letterbox", "topleft", "stretch", "crop"};
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kPresets{{
    {"ultralytics", "fit:letterbox,order:rgb,pad:114,mean:0,std:255"},
    {"yolox", "fit:topleft,order:bgr,pad:114,mean:0,std:1"},
    {"imagenet", "fit:crop,order:rgb,mean:123.675/116.28/103.53,std:58.395/57.12/57.375"},
}};

bool read_triple(std::string_view text, std::array<float, 3>& triple) {
  const auto parts = pieces(text, "/");
  if (parts.size() != 1 && parts.size() != 3) return false;
  for (size_t i = 0; i < 3; ++i) triple[i] = static_cast<float>(to_number(parts[i % parts.size()]).value_or(NAN));
  return std::ranges::all_of(triple, [](float value) { return std::isfinite(value); });
}

bool apply_setting(Preprocessing& target, std::string_view name, std::string_view value) {
  if (name == "mean") return read_triple(value, target.mean);
  if (name == "std") return read_triple(value, target.deviation) && std::ranges::min(target.deviation) > 1e-6F;
  if (name == "fit") {
    const auto* found = std::ranges::find(kFitNames, value);
    target.fit = static_cast<Fit>(found - kFitNames.begin());
    return found != kFitNames.end();
  }
  if (name == "order") {
    target.bgr = value == "bgr";
    return target.bgr || value == "rgb";
  }
  const double level = to_number(value).value_or(-1);
  if (name != "pad" || level < 0 || level > 255 || level != std::floor(level)) return false;
  target.pad = static_cast<int>(level);
  return true;
}

/// Makes the rows of the resized and padded picture. Its arithmetic is OpenCV's, which detectors are trained with.
class Resizer {
 public:
  Resizer(const Frame& frame, std::vector<Tap> columns, int pad)
      : frame_(frame), columns_(std::move(columns)), pad_(pad), row_(columns_.size() * 3) {}

  /// Three bytes a pixel, in the frame's order.
  const std::vector<uint8_t>& row(const Tap& tap) {
    if (tap.first_weight + tap.second_weight == 0) {
      std::ranges::fill(row_, pad_);
      return row_;
    }
    const int32_t* upper = widened(tap.first);
    const int32_t* lower = tap.second_weight == 0 ? upper : widened(tap.second);
    uint8_t* target = row_.data();
    const Tap blend = tap;
    for (size_t i = 0, count = row_.size(); i < count; ++i) {
      target[i] = ((blend.first_weight * upper[i] >> 16) + (blend.second_weight * lower[i] >> 16) + 2) >> 2;
    }
    return row_;
  }

 private:
  /// A row of the picture at its new width, times 128. Neighbouring rows are kept in different places.
  const int32_t* widened(int32_t y) {
    std::vector<int32_t>& values = widened_[y & 1];
    if (std::exchange(held_[y & 1], y) == y) return values.data();
    values.resize(row_.size());
    const uint8_t* source = frame_.pixels + y * frame_.row_bytes;
    int32_t* target = values.data();
    for (const Tap tap : columns_) {
      const int32_t padding = (kTapUnit - tap.first_weight - tap.second_weight) * pad_;
      for (int channel = 0; channel < 3; ++channel) {
        *target++ = (source[tap.first * 3 + channel] * tap.first_weight +
                     source[tap.second * 3 + channel] * tap.second_weight + padding) >>
                    4;
      }
    }
    return values.data();
  }

  Frame frame_;
  std::vector<Tap> columns_;
  int pad_;
  std::vector<uint8_t> row_;
  std::array<std::vector<int32_t>, 2> widened_;
  std::array<int32_t, 2> held_{-1, -1};
};

/// `levels` holds each channel's 256 values in the input's type, of which only the size matters here.
template <class Element>
void write_levels(const Preprocessing& how, const Frame& frame, const Placement& place, const Tensor& levels,
                  Tensor& input, int slot) {
  const int64_t width = how.width;
  const int64_t plane = width * how.height;
  const int64_t step = how.channels_last ? how.channels : 1;
  Element* const entry = input.as<Element>().data() + slot * plane * how.channels;
  Resizer resizer(frame, taps_for(how.width, place.left, place.width, frame.width), how.pad);
  const std::vector<Tap> rows = taps_for(how.height, place.top, place.height, frame.height);
  const int red = frame.bgr ? 2 : 0;
  for (int64_t y = 0; y < how.height; ++y) {
    const uint8_t* pixels = resizer.row(rows[y]).data();
    for (int channel = 0; channel < how.channels; ++channel) {
      const Element* level = levels.as<Element>().data() + channel * 256;
      Element* target = entry + channel * (how.channels_last ? 1 : plane) + y * width * step;
      const int from = how.bgr == frame.bgr ? channel : 2 - channel;
      if (how.channels == 3) {
        for (int64_t x = 0; x < width; ++x) target[x * step] = level[pixels[x * 3 + from]];
        continue;
      }
      for (int64_t x = 0; x < width; ++x) {
        const uint8_t* pixel = pixels + x * 3;
        target[x] = level[(kLuma[0] * pixel[red] + kLuma[1] * pixel[1] + kLuma[2] * pixel[2 - red] + 16384) >> 15];
      }
    }
  }
}

std::string_view suggested_settings(const Interface& model) {
  const std::optional<Head> head = head_of(model);
  if (head && (head->kind == HeadKind::Detr || head->kind == HeadKind::DetrScores)) return "fit:stretch";
  if (head) return head->kind == HeadKind::YoloX ? "yolox" : "ultralytics";
  if (model.find("task") == "classify") return "fit:crop";
  if (!model.find("task").empty() && !model.find("stride").empty()) return "ultralytics";
  const bool has_imagenet_classes =
      model.outputs.size() == 1 && model.outputs[0].shape.size() >= 2 && model.outputs[0].shape[1] == 1000;
  return has_imagenet_classes ? "imagenet" : "fit:stretch";
}

}  // namespace

std::vector<Tap> taps_for(int count, int start, int resized, int source) {
  std::vector<Tap> taps(count);
  const double step = 1 / (static_cast<double>(resized) / source);
  for (int i = std::max(start, 0); i < std::min(count, start + resized); ++i) {
    const float at =
        std::clamp(static_cast<float>((i - start + 0.5) * step - 0.5), 0.0F, static_cast<float>(source - 1));
    const auto first = std::min(static_cast<int32_t>(at), source - 1);
    const auto weight = static_cast<int32_t>(std::lrint((at - static_cast<float>(first)) * kTapUnit));
    taps[i] = {first, weight == 0 ? first : std::min(first + 1, source - 1), kTapUnit - weight, weight};
  }
  return taps;
}

void Preprocessing::apply(std::string_view settings) {
  for (const std::string_view setting : pieces(settings, ",")) {
    const auto* preset = std::ranges::find_if(kPresets, [&](const auto& entry) { return entry.first == setting; });
    const auto parts = pieces(setting, ":=");
    if (preset != kPresets.end()) {
      apply(preset->second);
    } else if (parts.size() != 2 || !apply_setting(*this, parts[0], parts[1])) {
      fail(
          "Cannot use the preprocessing setting '{}'. Give ultralytics, yolox, imagenet, "
          "fit:letterbox|topleft|stretch|crop, order:rgb|bgr, pad:0..255, mean:A[/B/C] or a positive std:A[/B/C].",
          setting);
    }
  }
}

std::string Preprocessing::text() const {
  const auto triple = [](const std::array<float, 3>& v) {
    return v[0] == v[1] && v[1] == v[2] ? fmt::format("{}", v[0]) : fmt::format("{}/{}/{}", v[0], v[1], v[2]);
  };
  return fmt::format("fit:{},order:{},pad:{},mean:{},std:{}", kFitNames.at(static_cast<size_t>(fit)),
                     bgr ? "bgr" : "rgb", pad, triple(mean), triple(deviation));
}

Placement Preprocessing::place(int source_width, int source_height) const {
  Placement place{source_width, source_height, width, height};
  place.scale_x = static_cast<double>(width) / source_width;
  place.scale_y = static_cast<double>(height) / source_height;
  if (fit == Fit::Stretch) return place;
  const double scale =
      fit == Fit::Crop ? std::max(place.scale_x, place.scale_y) : std::min(place.scale_x, place.scale_y);
  const auto scaled = [&](int side) {
    const double exact = std::min(side * scale, 1e9);
    return std::max(1, static_cast<int>(fit == Fit::TopLeft ? exact + 1e-9 : std::nearbyint(exact)));
  };
  place.width = scaled(source_width);
  place.height = scaled(source_height);
  // Pixels are whole, so each axis has its own gain.
  place.scale_x = static_cast<double>(place.width) / source_width;
  place.scale_y = static_cast<double>(place.height) / source_height;
  if (fit != Fit::TopLeft) {
    place.left = (width - place.width) / 2;
    place.top = (height - place.height) / 2;
  }
  return place;
}

Tensor Preprocessing::levels(DType type) const {
  Tensor table(DType::F32, {channels, 256});
  for (int i = 0; i < channels * 256; ++i) {
    table.as<float>()[i] = (static_cast<float>(i % 256) - mean[i / 256]) / deviation[i / 256];
  }
  return table.converted(type);
}

Placement Preprocessing::write(const Frame& frame, Tensor& input, int slot) const {
  PN_CHECK(slot < batch && input.count() == int64_t{batch} * channels * width * height);
  const Placement placement = place(frame.width, frame.height);
  const int size = size_of(input.type());
  const auto writer = size == 1 ? write_levels<uint8_t> : size == 2 ? write_levels<uint16_t> : write_levels<uint32_t>;
  writer(*this, frame, placement, levels(input.type()), input, slot);
  return placement;
}

std::optional<Preprocessing> image_layout_of(const Interface& model) {
  if (model.inputs.empty() || model.inputs[0].shape.size() != 4) return std::nullopt;
  const auto& [name, type, shape] = model.inputs[0];
  if (type != DType::F32 && type != DType::F16 && type != DType::BF16 && type != DType::U8) return std::nullopt;
  const bool last = shape[1] != 1 && shape[1] != 3;
  const int64_t channels = shape[last ? 3 : 1];
  const int64_t height = shape[last ? 1 : 2];
  const int64_t width = shape[last ? 2 : 3];
  if ((channels != 1 && channels != 3) || shape[0] < 1) return std::nullopt;
  if (std::min(width, height) < 8 || width * height > kMaxImagePixels) return std::nullopt;
  return Preprocessing{static_cast<int>(width), static_cast<int>(height), static_cast<int>(channels),
                       static_cast<int>(shape[0]), last};
}

std::optional<Preprocessing> preprocessing_of(const Interface& model) {
  std::optional<Preprocessing> preprocessing = image_layout_of(model);
  if (!preprocessing) return std::nullopt;
  preprocessing->apply(suggested_settings(model));
  if (model.inputs[0].type == DType::U8) preprocessing->apply("mean:0,std:1");
  preprocessing->apply(model.find(kPreprocessingKey));
  return preprocessing;
}

}  // namespace pn::vision
