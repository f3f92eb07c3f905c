// A waveform, judged as it is heard. A vocoder sums phases over seconds, so rounding shifts its samples while the sound
// stays the same. Short-time spectra ignore that, and still show noise, a wrong pitch, a gap or a click.
#include <algorithm>
#include <complex>
#include <numbers>

#include "accuracy/checks.h"
#include "vision/text.h"

namespace pn::accuracy {
namespace {

constexpr int64_t kWindow = 512;
constexpr int64_t kHop = kWindow / 2;
constexpr double kSpectrumLeeway = 5;  // These two are over the limit of a relative error.
constexpr double kWindowLeeway = 12;

using Spectrum = std::array<std::complex<double>, kWindow>;

/// The Fourier transform of a Hann window from `start` on, in bit-reversed order, which comparing does not mind.
Spectrum spectrum_of(std::span<const float> wave, int64_t start) {
  Spectrum bins{};
  for (int64_t i = std::max<int64_t>(-start, 0); i < std::min(kWindow, std::ssize(wave) - start); ++i) {
    const double taper = std::sin(std::numbers::pi * (static_cast<double>(i) + 0.5) / kWindow);
    if (std::isfinite(wave[start + i])) bins[i] = wave[start + i] * taper * taper;
  }
  for (int64_t half = kWindow / 2; half > 0; half /= 2) {
    for (int64_t k = 0; k < half; ++k) {
      const std::complex<double> turn =
          std::polar(1.0, -std::numbers::pi * static_cast<double>(k) / static_cast<double>(half));
      for (int64_t i = k; i < kWindow; i += 2 * half) {
        bins[i + half] = (std::exchange(bins[i], bins[i] + bins[i + half]) - bins[i + half]) * turn;
      }
    }
  }
  return bins;
}

struct SoundErrors {
  double whole = 0, worst_window = 0;
};

/// Each row is a waveform of its own.
SoundErrors errors_of(const Tensor& actual, const Tensor& reference) {
  const Tensor heard = actual.converted(DType::F32);
  const Tensor wanted = reference.converted(DType::F32);
  const int64_t length = reference.shape().back();
  const auto over = [](double error, double size) { return error == 0 ? 0 : std::sqrt(error / size); };
  SoundErrors errors;
  for (int64_t row = 0; row < reference.count(); row += length) {
    double all_gaps = 0;
    double energy = 0;
    double widest_gap = 0;
    double loudest = 0;
    for (int64_t start = -kHop; start < length; start += kHop) {
      const Spectrum a = spectrum_of(heard.as<float>().subspan(row, length), start);
      const Spectrum b = spectrum_of(wanted.as<float>().subspan(row, length), start);
      double gap = 0;
      double loudness = 0;
      for (int64_t i = 0; i < kWindow; ++i) {
        gap += std::pow(std::sqrt(std::norm(a[i])) - std::sqrt(std::norm(b[i])), 2);
        loudness += std::norm(b[i]);
      }
      all_gaps += gap;
      energy += loudness;
      widest_gap = std::max(widest_gap, gap);
      loudest = std::max(loudest, loudness);
    }
    errors = {std::max(errors.whole, over(all_gaps, energy)), std::max(errors.worst_window, over(widest_gap, loudest))};
  }
  return errors;
}

/// Rounding may lengthen one phoneme, which shifts all that follows. A shorter wave ends in silence.
Tensor cut_to(const Tensor& waves, const Shape& shape) {
  Tensor result(DType::F32, shape);
  const int64_t length = waves.shape().back();
  for (int64_t i = 0; i < result.count(); ++i) {
    const int64_t from = i / shape.back() * length + i % shape.back();
    if (i % shape.back() < length && from < waves.count()) result.set_real(i, waves.real(from));
  }
  return result;
}

/// It swings about zero, within 1, and neighbours are alike.
bool looks_like_waves(const Tensor& values) {
  double sum = 0;
  double energy = 0;
  double likeness = 0;
  for (int64_t i = 1; i < values.count(); ++i) {
    const double value = values.real(i);
    if (!(std::abs(value) <= 1)) return false;
    sum += value;
    energy += value * value;
    likeness += value * values.real(i - 1);
  }
  return likeness > energy / 2 && sum * sum < energy * double(values.count()) / 4;
}

class SoundCheck final : public Check {
 public:
  SoundCheck(Subject output, double limit, bool may_abstain)
      : output_(std::move(output)), limit_(limit), may_abstain_(may_abstain) {}

  void add(const Comparison& comparison) override {
    constexpr double kNudgeLeeway = 2;
    const Tensor& reference = comparison.reference[output_.index];
    SoundErrors errors = errors_of(comparison.actual[output_.index], reference);
    if (!passes(errors) && passes(worst_)) {
      for (const Tensor& nudged : comparison.nudged_to_any_shape(output_.index)) {
        const SoundErrors noise = errors_of(cut_to(nudged, reference.shape()), reference);
        if (may_abstain_ && !passes(noise)) {
          ++unjudged_;
          return;
        }
        if (errors.whole <= kNudgeLeeway * noise.whole) errors.whole = 0;
        if (errors.worst_window <= kNudgeLeeway * noise.worst_window) errors.worst_window = 0;
      }
      forgiven_ += passes(errors) ? 1 : 0;
    }
    ++judged_;
    worst_ = {std::max(worst_.whole, errors.whole), std::max(worst_.worst_window, errors.worst_window)};
  }

  void finish(Verdict& verdict) const override {
    if (unjudged_ > 0) {
      verdict.doubts.push_back(fmt::format(
          "On {} of the made-up samples, FP32's own rounding changes the sound of '{}', so that sound is NOT checked. "
          "Give real samples with --data.",
          unjudged_, output_.name));
      if (judged_ == 0) return mention(verdict, fmt::format("the sound of '{}' is NOT checked", output_.name));
    }
    record(verdict, output_.name + "/sound", "relative error of the spectrogram", worst_.whole,
           limit_ * kSpectrumLeeway);
    record(verdict, output_.name + "/moment", "error of the worst moment's spectrum over the loudest one",
           worst_.worst_window, limit_ * kWindowLeeway);
    if (forgiven_ > 0) doubt_rounding(verdict, output_.name, forgiven_);
  }

 private:
  [[nodiscard]] bool passes(const SoundErrors& errors) const {
    return errors.whole <= limit_ * kSpectrumLeeway && errors.worst_window <= limit_ * kWindowLeeway;
  }

  Subject output_;
  double limit_;
  bool may_abstain_;
  SoundErrors worst_;
  int64_t forgiven_ = 0, judged_ = 0, unjudged_ = 0;
};

}  // namespace

bool holds_sound(const Port& output, const Tensor* of_chosen_length) {
  const std::string name = vision::lower_case(output.name);
  const bool is_named =
      name.ends_with("audio") || name.ends_with("speech") || name.ends_with("wav") || name.ends_with("waveform");
  if (!is_float(output.type) || output.shape.empty() || output.shape.back() < 4 * kWindow) return false;
  return is_named || (of_chosen_length != nullptr && looks_like_waves(*of_chosen_length));
}

std::unique_ptr<Check> sound_check(Subject output, double limit, bool may_abstain) {
  return std::make_unique<SoundCheck>(std::move(output), limit, may_abstain);
}

}  // namespace pn::accuracy
