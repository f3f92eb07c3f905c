// States Conv, ConvTranspose and MatMul as Convolutions, and picks the tactic of each.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/steps/convolution.h"
#include "route/confine_nan.h"

namespace pn::cpu {
namespace {

const Knob kTactic({.name = "cpu:tactic",
                    .values = {"auto", "direct", "winograd", "onednn", "paired"},
                    .per_site = true,
                    .help = "The kernels that convolutions and matrix products prefer. A site names one kernel and its "
                            "blocking. Unlike direct, winograd spreads a NaN or infinity to its neighbours."});

class ProductLowering {
 public:
  ProductLowering(Lowering& lowering, const Node& node, const Epilogue& epilogue, ValueId result)
      : lowering_(lowering), node_(node), epilogue_(epilogue), x_(lowering.input(node.inputs[0])) {
    const Sizes& shape = lowering.graph[result].shape;
    const int64_t channel_axis = node.as<op::MatMul>() ? std::ssize(shape) - 1 : 1;
    const ValueId bias = node.as<op::MatMul>() ? epilogue.bias : node.inputs[2];
    if (bias != kNone) {
      bias_ = lowering.input(bias);
      bias_.view = {Sizes(1, shape[channel_axis]), Sizes(1, bias_.view.strides.empty() ? 0 : bias_.view.strides.back()),
                    bias_.view.offset};
    }
    if (epilogue.residual != kNone) {
      residual_ = lowering.input(epilogue.residual);
      residual_.view = broadcast_to(residual_.view, shape);
      if (shape[channel_axis] != 1 && residual_.stride(channel_axis) != 1) {
        const int64_t rank = std::ssize(shape);
        residual_ = lowering.copied(
            residual_, node.as<op::MatMul>() ? row_major_order(rank) : channels_last_order(rank), residual_.format);
      }
    }
    out_ = output_with_adjacent(lowering, result, channel_axis);
  }

  void lower_conv(const op::Conv& conv) {
    x_.view.shape[1] = lowering_.graph[node_.inputs[1]].shape[1] * conv.groups;  // Perhaps known only from this.
    const bool depthwise = conv.groups > 1 && conv.groups == x_.extent(1) && conv.groups == out_.extent(1) &&
                           conv.window.strides.size() < 3;
    choose_arithmetic(0, !depthwise);
    const int64_t groups = depthwise ? 1 : conv.groups;
    const Size channels = out_.extent(1) / groups;
    Convolution convolution = sliding_window(x_, out_, residual_, conv.window, spatial(weights_.view.shape), groups);
    convolution.weights = as_kernel(weights_.with(part_of(weights_.view, 0, 0, channels)));
    space_groups(convolution, groups, channels * weights_.stride(0), channels, channels);
    emit(std::move(convolution), node_.name, depthwise);
  }

  /// The outputs at each phase of the stride are a plain convolution with some of the taps, in reverse.
  void lower_transposed(const op::ConvTranspose& conv) {
    choose_arithmetic(1, true);
    x_.view.shape[1] = weights_.extent(0);
    const size_t rank = conv.window.strides.size();
    const Shape phase_strides = dense_strides(conv.window.strides);
    for (int64_t phase = 0; phase < element_count(conv.window.strides); ++phase) {
      Operand out = out_;
      Operand residual = residual_;
      Operand taps = weights_.with(part_of(weights_.view, 0, 0, x_.extent(1) / conv.groups));
      op::Window window{Shape(rank, 1), Shape(rank, 1), Shape(rank), Shape(rank)};
      for (size_t i = 0; i < rank; ++i) {
        const int64_t stride = conv.window.strides[i];
        const int64_t dilation = conv.window.dilations[i];
        const int64_t first = phase / phase_strides[i] % stride;
        const Size count = ceil_div(out_.extent(i + 2) - first, stride);
        out.view = every_nth(out.view, i + 2, first, stride, count);
        if (residual) residual.view = every_nth(residual.view, i + 2, first, stride, count);
        const int64_t reach = first + conv.window.pad_before[i];
        const int64_t step = stride / std::gcd(stride, dilation);
        int64_t last = weights_.extent(i + 2).number() - 1;
        while (last >= 0 && (reach - last * dilation) % stride != 0) --last;
        taps.view = every_nth(taps.view, i + 2, last, -step, last < 0 ? 0 : last / step + 1);
        window.dilations[i] = step * dilation / stride;
        window.pad_before[i] = (last * dilation - reach) / stride;
      }
      if (out.count() == 0) continue;
      if (taps.count() == 0) {  // Only the bias reaches this phase.
        taps.view = {taps.view.shape, Sizes(rank + 2)};
        std::fill(taps.view.shape.begin() + 2, taps.view.shape.end(), 1);
        taps = lowering_.constant(Tensor(DType::F32, {})).with(taps.view);
      }
      const Size group_stride = taps.extent(0) * taps.stride(0);
      std::swap(taps.view.shape[0], taps.view.shape[1]);
      std::swap(taps.view.strides[0], taps.view.strides[1]);
      Convolution convolution = sliding_window(x_, out, residual, window, spatial(taps.view.shape), conv.groups);
      convolution.weights = as_kernel(taps);
      space_groups(convolution, conv.groups, group_stride, taps.extent(0), 0);
      emit(std::move(convolution), fmt::format("{}:{}", node_.name, phase), false);
    }
  }

  void lower_matmul() {
    choose_arithmetic(lowering_.graph[node_.inputs[1]].rank() - 1, true);
    const Sizes batch(out_.view.shape.begin(), out_.view.shape.end() - 2);
    const Size depth = x_.view.shape.back() = weights_.view.shape.end()[-2];
    const Size columns = out_.view.shape.back();
    const auto with_batch = [&](const Operand& matrices) {
      Sizes shape = batch;
      shape.insert(shape.end(), matrices.view.shape.end() - 2, matrices.view.shape.end());
      return matrices.with(broadcast_to(matrices.view, shape));
    };
    x_ = with_batch(x_);
    weights_ = with_batch(weights_);
    const auto as_pixels = [&](const Operand& matrices) {
      if (!matrices) return matrices;
      const size_t row = batch.size();
      return matrices.with({{matrices.extent(row + 1), 1, 1, matrices.extent(row)},
                            {matrices.extent(row + 1) == 1 ? 1 : matrices.stride(row + 1), 0, 0, matrices.stride(row)},
                            matrices.view.offset});
    };
    Convolution product{{}, as_pixels(x_), as_pixels(out_), as_pixels(residual_)};
    product.weights = weights_.with({{columns, depth, 1, 1, 1},
                                     {weights_.view.strides.back(), weights_.stride(batch.size()), 0, 0, 0},
                                     weights_.view.offset});
    // The last batch axis becomes the height if it shares its weights, so that emit() can join it to the rows.
    Sizes items = batch;
    if (!batch.empty() && (batch.back() == 1 || weights_.stride(batch.size() - 1) == 0)) {
      for (const auto& [image, whole] :
           {std::pair(&product.x, &x_), {&product.out, &out_}, {&product.residual, &residual_}}) {
        if (!*whole) continue;
        image->view.shape[kHeight] = batch.back();
        image->view.strides[kHeight] = whole->stride(batch.size() - 1);
      }
      items.pop_back();
    }
    for (size_t axis = 0; axis < items.size(); ++axis) {
      if (items[axis] == 1) continue;
      product.repeats.push_back({items[axis], x_.stride(axis), out_.stride(axis),
                                 residual_ ? residual_.stride(axis) : 0, weights_.stride(axis) != 0,
                                 weights_.stride(axis)});
    }
    emit(std::move(product), node_.name, false);
  }

 private:
  static Shape spatial(const Sizes& shape) { return Sizes(shape.begin() + 2, shape.end()).numbers(); }

  /// Says how far the weights, the bias's channels and the scales of each group lie from those of the one before.
  void space_groups(Convolution& convolution, int64_t groups, const Size& weights, const Size& channels,
                    const Size& scales) const {
    if (groups == 1) return;
    Convolution::Repeat& repeat = convolution.repeats.back();
    repeat.weights = weights;
    repeat.bias = channels * bias_.stride(0);
    repeat.scales = scales;
  }

  static View every_nth(const View& view, size_t axis, int64_t first, int64_t step, const Size& count) {
    View result = part_of(view, axis, first, count);
    result.strides[axis] *= step;
    return result;
  }

  static Operand as_kernel(Operand weights) {
    const size_t missing = 5 - weights.view.shape.size();
    weights.view.shape.insert(weights.view.shape.begin() + 2, missing, 1);
    weights.view.strides.insert(weights.view.strides.begin() + 2, missing, 0);
    return weights;
  }

  /// `channel_axis` is that of the weights' output channels. Where the processor lacks the type, FP32 stands in.
  void choose_arithmetic(int64_t channel_axis, bool has_narrow_kernels) {
    const Value& weights = lowering_.graph[node_.inputs[1]];
    if (has_narrow_kernels && lowering_.isa.int8 && x_.format.quantized && weights.constant && weights.quantization) {
      const Quantization& quantization = *weights.quantization;
      const bool symmetric = (weights.type == DType::I8 && quantization.zero_point == 0) ||
                             (weights.type == DType::U8 && quantization.zero_point == 128);
      const int64_t depth = (weights.count() / weights.shape[channel_axis]).number();
      const bool sums_fit = depth <= INT32_MAX / (255 * 128);
      if (symmetric && sums_fit && (quantization.scales.size() == 1 || quantization.axis == channel_axis)) {
        arithmetic_ = Arithmetic::Int8;
        weight_scales_ = quantization.scales;
        weights_ = lowering_.constant(*weights.constant);
        weights_.format = {weights.type, true, 1, quantization.zero_point};
        return;
      }
    }
    weights_ = lowering_.input(node_.inputs[1]);
    if (has_narrow_kernels && lowering_.isa.bf16 && weights.type == DType::BF16) arithmetic_ = Arithmetic::BF16;
  }

  /// An image that is one pixel wide, as TensorFlow states a sequence, runs faster as one that is one pixel high.
  static void turn_columns(Convolution& convolution) {
    if (convolution.x.extent(kWidth) != 1 || convolution.out.extent(kWidth) != 1 || convolution.kernel[2] != 1) return;
    for (Operand* operand : {&convolution.x, &convolution.out, &convolution.residual, &convolution.weights}) {
      if (!*operand) continue;
      for (Sizes* axes : {&operand->view.shape, &operand->view.strides}) std::swap(axes->back(), axes->end()[-2]);
    }
    for (Triple* axes : {&convolution.kernel, &convolution.strides, &convolution.dilations, &convolution.pads}) {
      std::swap((*axes)[1], (*axes)[2]);
    }
  }

  /// The pixels of a 1x1 convolution are one long row wherever their strides allow it.
  static void join_rows(Convolution& convolution) {
    if (convolution.taps() != 1 || convolution.strides != Triple{1, 1, 1} || convolution.pads != Triple{}) {
      return;
    }
    for (const bool keeps_depth : {false, true}) {
      const Operand& result = convolution.out;
      const Size depth = keeps_depth ? result.extent(kDepth) : 1;
      const Size width = keeps_depth ? result.extent(kHeight) * result.extent(kWidth) : convolution.pixels();
      const auto joined = [&](const Operand& image) {
        const bool matches =
            std::equal(result.view.shape.begin() + 1, result.view.shape.end(), image.view.shape.begin() + 1);
        return matches ? reshaped(image.view, {image.extent(0), depth, 1, width}) : std::nullopt;
      };
      const auto x = joined(convolution.x);
      const auto out = joined(convolution.out);
      const auto residual = convolution.residual ? joined(convolution.residual) : View{};
      if (!x || !out || !residual) continue;
      convolution.x.view = *x;
      convolution.out.view = *out;
      convolution.residual.view = *residual;
      if (x->shape[0] == 1) convolution.x.view.strides[0] = 1;
      return;
    }
  }

  /// Sums of whole numbers, such as ConvInteger's, are relied on to be exact. Winograd's fractions would round them.
  [[nodiscard]] bool has_whole_weights() const {
    const Value& value = lowering_.graph[node_.inputs[1]];
    if (!value.constant || value.quantization) return false;
    const Tensor& weights = *value.constant;
    for (int64_t i = 0; i < weights.count(); ++i) {
      if (weights.real(i) != std::floor(weights.real(i))) return false;
    }
    return true;
  }

  /// Whether a sample of them shows few near zero. A filter bank, say, keeps small results apart from large inputs
  /// that they do not depend on, and a paired product would mix those inputs' rounding errors in.
  [[nodiscard]] bool has_dense_weights() const {
    const Value& value = lowering_.graph[node_.inputs[1]];
    if (!value.constant || value.quantization) return false;
    const Tensor& weights = *value.constant;
    const int64_t count = std::min<int64_t>(weights.count(), 2048);
    double total = 0;
    for (int64_t i = 0; i < count; ++i) total += std::abs(weights.real(i));
    int64_t small = 0;
    for (int64_t i = 0; i < count; ++i) small += std::abs(weights.real(i)) * 16 * static_cast<double>(count) <= total;
    return small * 5 < count;
  }

  void emit(Convolution convolution, const std::string& site, bool depthwise) {
    convolution.bias = bias_;
    convolution.arithmetic = arithmetic_;
    convolution.weight_scales = weight_scales_;
    convolution.epilogue = epilogue_;
    turn_columns(convolution);
    join_rows(convolution);
    std::vector<Tactic> tactics = (depthwise ? depthwise_tactics : direct_tactics)(lowering_, convolution);
    if (!depthwise) {
      const std::string preferred = lowering_.decisions.preference(kTactic);
      // A family's best is among the first to be tried; the rest of it comes last.
      const auto offer = [&](const std::vector<Tactic>& family, bool first) {
        if (family.empty()) return;
        tactics.insert(tactics.begin() + (first ? 0 : 1), family.front());
        tactics.insert(first ? tactics.begin() + 2 : tactics.end(), family.begin() + 1, family.end());
      };
      bool promising = false;
      const std::vector<Tactic> winograd = winograd_tactics(lowering_, convolution, promising);
      if (!winograd.empty() && !has_whole_weights() && !lowering_.decisions.on(kConfineNan)) {
        offer(winograd, preferred == "winograd" || (promising && preferred != "direct"));
      }
      const std::vector<Tactic> paired = paired_tactics(lowering_, convolution, promising);
      if (!paired.empty() && !has_whole_weights() && has_dense_weights()) {
        offer(paired, preferred == "paired" || (promising && preferred != "direct"));
      }
      offer(onednn_tactics(lowering_, convolution), preferred == "onednn");
    }
    std::vector<std::string> names(tactics.size());
    std::ranges::transform(tactics, names.begin(), &Tactic::name);
    const std::string chosen = lowering_.decisions.pick(kTactic, site, names);
    std::ranges::find(tactics, chosen, &Tactic::name)->emit(lowering_, convolution, chosen);
  }

  Lowering& lowering_;
  const Node& node_;
  const Epilogue& epilogue_;
  Operand x_, weights_, bias_, residual_, out_;
  Arithmetic arithmetic_ = Arithmetic::F32;
  std::vector<float> weight_scales_;
};

}  // namespace

bool lower_product(Lowering& lowering, const Node& node, const Epilogue& epilogue, ValueId result) {
  if (!node.as<op::Conv>() && !node.as<op::ConvTranspose>() && !node.as<op::MatMul>()) return false;
  if (!has_real_operands(lowering.graph, node)) return false;
  ProductLowering product(lowering, node, epilogue, result);
  if (const auto* conv = node.as<op::Conv>()) {
    product.lower_conv(*conv);
  } else if (const auto* transposed = node.as<op::ConvTranspose>()) {
    product.lower_transposed(*transposed);
  } else {
    product.lower_matmul();
  }
  return true;
}

}  // namespace pn::cpu
