// Windows and Fourier transforms. A transform is a product with its matrix, which suits the short frames of audio.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Val cosine_window(const Call& call, double level, double first, double second) {
  const int64_t size = call[0].integer();
  const Val angle =
      arange(size, DType::F64) * (kTurn / static_cast<double>(call.flag("periodic", true) ? size : size - 1));
  return cast(level - apply(Fn::Cos, angle) * first + apply(Fn::Cos, angle * 2) * second,
              call.element("output_datatype", DType::F32));
}

Val lower_hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F), 0);
}

Val lower_mel_weight_matrix(const Call& call) {
  const int64_t bands = call[0].integer();
  const int64_t bins = call[1].integer() / 2 + 1;
  std::vector<double> weights(table_size({bins, bands}));
  const auto mel = [](const Val& hertz) { return std::log1p(hertz.real() / 700); };
  const auto edge = [&](int64_t band) {
    const double along =
        mel(call[3]) + (mel(call[4]) - mel(call[3])) * static_cast<double>(band) / static_cast<double>(bands + 2);
    return std::floor((call[1].real() + 1) * 700 * std::expm1(along) / call[2].real());
  };
  for (int64_t band = 0; band < bands && bins > 0; ++band) {
    const double low = edge(band);
    const double peak = edge(band + 1);
    const double high = edge(band + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const auto at = static_cast<double>(bin);
      weights[bin * bands + band] =
          at == peak ? 1 : std::max(at < peak ? (at - low) / (peak - low) : (high - at) / (high - peak), 0.0);
    }
  }
  return table({bins, bands}, weights, call.element("output_datatype", DType::F32));
}

struct Transform {
  int64_t length;
  bool inverse, one_sided;

  /// A one-sided inverse takes half of a spectrum and gives a real signal.
  [[nodiscard]] bool from_half() const { return inverse && one_sided; }
  [[nodiscard]] Shape output() const { return {one_sided && !inverse ? length / 2 + 1 : length, from_half() ? 1 : 2}; }

  /// From `inputs` points of `parts` numbers each (real, imaginary) to output().
  [[nodiscard]] Val matrix(int64_t inputs, int64_t parts, DType type) const {
    require(length > 0 && (parts == 1 || parts == 2), "a positive length, and a real or complex signal");
    const Shape out = output();
    std::vector<double> entries(table_size({inputs, parts, out[0], out[1]}));
    auto entry = entries.begin();
    for (int64_t n = 0; n < inputs; ++n) {
      const bool mirrored = from_half() && n > 0 && 2 * n < length;
      const double gain = inverse ? (mirrored ? 2 : 1) / static_cast<double>(length) : 1;
      for (int64_t part = 0; part < parts; ++part) {
        for (int64_t k = 0; k < out[0]; ++k) {
          const double angle =
              (inverse ? kTurn : -kTurn) * static_cast<double>(n * k % length) / static_cast<double>(length);
          *entry++ = gain * (part == 0 ? std::cos(angle) : -std::sin(angle));
          if (out[1] == 2) *entry++ = gain * (part == 0 ? std::sin(angle) : std::cos(angle));
        }
      }
    }
    return table({inputs * parts, element_count(out)}, entries, type);
  }

  /// Over the last two axes. Points past the length are ignored, and missing ones are zero.
  [[nodiscard]] Val operator()(const Val& x) const {
    const int64_t inputs = std::min(x.dim(-2), from_half() ? length / 2 + 1 : length);
    const Val basis = matrix(inputs, x.dim(-1), computing_type(x.type()));
    const Val rows = reshape(cast(slice(x, -2, 0, inputs), basis.type()), {-1, basis.dim(0)});
    return cast(reshape(matmul(rows, basis), joined(part_of(x.shape(), 0, -2), output())), x.type());
  }
};

Val lower_dft(const Call& call) {
  const int64_t axis = call[2] ? call[2].integer() : call.integer("axis", call.opset() < 20 ? 1 : -2);
  Transform transform{call[0].dim(axis), call.flag("inverse"), call.flag("onesided")};
  if (transform.from_half()) transform.length = 2 * (transform.length - 1);
  if (call[1]) transform.length = call[1].integer();
  return move_axis(transform(move_axis(call[0], axis, -2)), -2, axis);
}

Val lower_stft(const Call& call) {
  const Val signal = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call[0].of_rank(3);
  const int64_t step = call[1].integer();
  const int64_t length = call[3] ? call[3].integer() : call[2] ? call[2].dim(0) : signal.dim(1);
  require(step > 0 && length > 0 && length <= signal.dim(1), "a positive step and frames no longer than its signal");
  const Val starts = arange((signal.dim(1) - length) / step + 1) * static_cast<double>(step);
  const Val frames = gather(signal, 1, unsqueeze(starts, 1) + arange(length));
  return Transform{length, false, call.flag("onesided", true)}(call[2] ? frames * unsqueeze(call[2], 1) : frames);
}

const Family kSignals{
    "Signals",
    {
        {"BlackmanWindow", "output_datatype periodic",
         [](const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
        {"DFT", "axis inverse onesided", lower_dft, "Any length up to 4096."},
        {"HammingWindow", "alpha beta output_datatype periodic", lower_hamming_window},
        {"HannWindow", "output_datatype periodic", [](const Call& call) { return cosine_window(call, 0.5, 0.5, 0); }},
        {"MelWeightMatrix", "output_datatype", lower_mel_weight_matrix},
        {"STFT", "onesided", lower_stft, "Frames of up to 4096 samples."},
    }};

}  // namespace
}  // namespace pn::importer
