// Operators that stand for a few standard ones: ONNX Runtime's fused layers, and those that ONNX has retired.
#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

/// The activation that the node names. `parameters` are its alpha and beta, or its min and max.
Val with_activation(const Call& call, const Val& x, const std::vector<float>& parameters) {
  if (call.text("activation").empty()) return x;
  const auto type = call.choice("activation", {"Relu", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu",
                                               "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  const auto names = type == "Clip" ? std::array{"min", "max"} : std::array{"alpha", "beta"};
  std::vector<Attribute> attributes;
  for (size_t i = 0; i < std::min(parameters.size(), names.size()); ++i) {
    attributes.push_back({.name = names[i], .reals = {parameters[i]}});
  }
  return call.lower_as(type, {x}, attributes);
}

Val lower_fused_conv(const Call& call) {
  const Val y = call.lower_as("Conv", {call[0], call[1], call[2]}, call.attributes());
  const Attribute* parameters = call.find("activation_params");
  return with_activation(call, call[3] ? y + call[3] : y, parameters ? parameters->reals : std::vector<float>());
}

Val lower_fused_gemm(const Call& call) {
  std::vector<float> parameters;
  if (call.has("activation_alpha") || call.has("activation_beta")) {
    parameters = {static_cast<float>(call.real("activation_alpha", 0.2F)),
                  static_cast<float>(call.real("activation_beta", 0.5F))};
  }
  return with_activation(call, call.lower_as("Gemm", call.inputs(), call.attributes()), parameters);
}

Val lower_image_scaler(const Call& call) {
  Val scaled = call[0].of_rank(4) * call.real("scale", 1);
  if (!call.has("bias")) return scaled;
  const std::vector<float>& bias = call.find("bias")->reals;
  return scaled + along(cast(Tensor::from_floats({std::ssize(bias)}, bias), scaled.type()), 1, 4);
}

/// The border is left, top, right, bottom. A `scale` gives the height and the width in place of the last two.
Val lower_crop(const Call& call) {
  const Shape border = call.integers("border");
  const Shape sides = call.integers("scale");
  require(border.size() == 4 && (sides.empty() || sides.size() == 2), "four borders, and two sides or none");
  Val x = call[0].of_rank(4);
  for (const int64_t i : {0, 1}) {
    x = slice(x, 2 + i, border[1 - i], sides.empty() ? x.dim(2 + i) - border[1 - i] - border[3 - i] : sides[i]);
  }
  return x;
}

const Family kFused{
    "Fused and retired operators",
    {
        {"Affine", "alpha beta",
         [](const Call& call) { return call[0] * call.real("alpha", 1) + call.real("beta", 0); }},
        {"Crop", "border scale", lower_crop},
        {"ImageScaler", "bias scale", lower_image_scaler},
        {"Scale", "scale", [](const Call& call) { return call[0] * call.real("scale", 1); }},
        {"com.microsoft::FusedConv", "activation activation_params auto_pad dilations group kernel_shape pads strides",
         lower_fused_conv},
        {"com.microsoft::FusedGemm", "activation activation_alpha activation_beta alpha beta transA transB",
         lower_fused_gemm},
    }};

}  // namespace
}  // namespace pn::importer
