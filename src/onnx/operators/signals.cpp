// Windows and Fourier transforms. A transform is a product with its matrix, which suits the short frames of audio.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Val cosine_window(const Call& call, double level, double first, double second) {
  const Size size = call[0].size();
  const Val angle =
      arange(size, DType::F64) * (kTurn / as_data(call.flag("periodic", true) ? size : size - 1, DType::F64));
  return cast(level - apply(Fn::Cos, angle) * first + apply(Fn::Cos, angle * 2) * second,
              call.element("output_datatype", DType::F32));
}

Val lower_hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F), 0);
}

Val lower_mel_weight_matrix(const Call& call) {
  const Size bands = call[0].size();
  const auto real = [](const Val& x) { return cast(reshape(x, {}), DType::F64); };
  const auto mel = [&](const Val& hertz) { return apply(Fn::Log, real(hertz) / 700 + 1); };
  const Val mels =
      mel(call[3]) + (mel(call[4]) - mel(call[3])) * arange(bands + 2, DType::F64) / amount(bands + 2, DType::F64);
  const Val edges = apply(Fn::Floor, (real(call[1]) + 1) * 700 * (apply(Fn::Exp, mels) - 1) / real(call[2]));
  const Val low = slice(edges, 0, 0, bands);
  const Val peak = slice(edges, 0, 1, bands);
  const Val high = slice(edges, 0, 2, bands);
  const Val at = unsqueeze(arange(call[1].size() / 2 + 1, DType::F64), 1);
  const Val slopes = maximum(where(at < peak, (at - low) / (peak - low), (high - at) / (high - peak)), 0);
  return cast(where(equal(at, peak), 1, slopes), call.element("output_datatype", DType::F32));
}

struct Transform {
  Size length;
  bool inverse, one_sided;

  /// A one-sided inverse takes half of a spectrum and gives a real signal.
  [[nodiscard]] bool from_half() const { return inverse && one_sided; }
  [[nodiscard]] Sizes output() const { return {one_sided && !inverse ? length / 2 + 1 : length, from_half() ? 1 : 2}; }

  /// From `inputs` points of `parts` numbers each (real, imaginary) to output().
  [[nodiscard]] Val matrix(const Size& inputs, int64_t parts, DType type) const {
    require(parts == 1 || parts == 2, "a real or complex signal");
    require_at_most(1, length, "a positive length");
    const Sizes out = output();
    table_size({inputs.low(), parts, out[0].low(), out[1].low()});
    const Val n = unsqueeze(arange(inputs), 1);
    Val gain = scalar(1, DType::F64);
    if (from_half()) gain = where((n > 0) & (n * 2 < amount(length)), 2, gain);
    if (inverse) gain = gain / amount(length, DType::F64);
    const Val angles = arange(length, DType::F64) * ((inverse ? kTurn : -kTurn) / as_data(length, DType::F64));
    const Val phases = apply(Fn::Mod, {n * arange(out[0]), amount(length)});
    const auto wave = [&](const Val& values) { return cast(gather(values, 0, phases) * gain, type); };
    const Val cosines = wave(apply(Fn::Cos, angles));
    const Val sines = wave(apply(Fn::Sin, angles));
    Vals rows{from_half() ? cosines : stack({cosines, sines}, 2)};
    if (parts == 2) rows.push_back(from_half() ? apply(Fn::Neg, sines) : stack({apply(Fn::Neg, sines), cosines}, 2));
    return reshape(stack(rows, 1), {inputs * parts, out.count()});
  }

  /// Over the last two axes. Points past the length are ignored, and missing ones are zero.
  [[nodiscard]] Val operator()(const Val& x) const {
    const Size inputs = least(x.dim(-2), from_half() ? length / 2 + 1 : length);
    const Val basis = matrix(inputs, fixed(x.dim(-1), "the parts of a number"), computing_type(x.type()));
    const Val rows =
        reshape(cast(slice(x, -2, 0, inputs), basis.type()), {part_of(x.shape(), 0, -2).count(), basis.dim(0)});
    return cast(reshape(matmul(rows, basis), joined(part_of(x.shape(), 0, -2), output())), x.type());
  }
};

Val transform_axis(const Call& call, int64_t axis) {
  Transform transform{call[0].dim(axis), call.flag("inverse"), call.flag("onesided")};
  if (transform.from_half()) transform.length = (transform.length - 1) * 2;
  if (call[1]) transform.length = call[1].size();
  return move_axis(transform(move_axis(call[0], axis, -2)), -2, axis);
}

/// For an axis that is known only at run time, every axis is transformed, and one result is picked.
Val lower_dft(const Call& call) {
  if (!call[2] || call[2].is_constant()) {
    return transform_axis(call, call[2] ? call[2].integer() : call.integer("axis", call.opset() < 20 ? 1 : -2));
  }
  Vals elements;
  Vals shapes;
  Sizes starts{0};
  for (int64_t axis = 0; axis + 1 < call[0].rank(); ++axis) {
    const bool is_too_short = call.flag("inverse") && call.flag("onesided") && !call[1] && call[0].dim(axis) == 1;
    const Val result = is_too_short ? slice(call[0], -1, 0, 1) : transform_axis(call, axis);
    elements.push_back(reshape(result, {-1}));
    shapes.push_back(size_list(result.shape()));
    starts.push_back(starts.back() + result.count());
  }
  const Val axis = apply(Fn::Mod, {reshape(call[2], {}), amount(call[0].rank())});
  const Sizes shape = gather(stack(shapes, 0), 0, axis).sizes();
  return reshape(gather(concat(elements, 0), 0, arange(shape.count()) + gather(size_list(starts), 0, axis)), shape);
}

Val lower_stft(const Call& call) {
  const Val signal = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call[0].of_rank(3);
  const Size step = call[1].size();
  const Size length = call[2] ? call[2].dim(0) : call[3] ? call[3].size(signal.dim(1)) : signal.dim(1);
  require(!call[3] || !call[3].is_constant() || length == call[3].integer(), "a window as long as its frames");
  require_at_most(1, step, "a positive step");
  require_at_most(length, signal.dim(1), "frames no longer than its signal");
  const Val starts = arange((signal.dim(1) - length) / step + 1) * amount(step);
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
