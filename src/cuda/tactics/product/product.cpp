#include "cuda/tactics/product/product.h"

#include <algorithm>
#include <numeric>

#include "cuda/tactics/product/heads.h"
#include "route/confine_nan.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostMomentParts = 64;
constexpr int64_t kLeastGroupDepth = 8;  // Narrower groups would be mostly zeros.

int64_t channel_axis(const Product& product, const Value& value) {
  return product.is_convolution ? 1 : value.rank() - 1;
}

/// A part can be read in place if it is stored as the whole is, from a 16-byte boundary.
std::vector<Part> parts_in_place(const Context& context, const Product& product) {
  const Value& whole = context.graph[product.input];
  std::vector<Part> parts = context.parts(product.input, channel_axis(product, whole));
  const bool usable = parts.size() <= (product.groups > 1 ? 1 : 8) && std::ranges::all_of(parts, [&](const Part& part) {
                        const Value& value = context.graph[part.value];
                        return value.type == product.input_type && value.quantization == whole.quantization &&
                               part.first * product.element_size() % 16 == 0;
                      });
  return usable ? parts : std::vector<Part>{{product.input, 0, product.depth * product.groups}};
}

/// The fewest groups whose channels fill whole tiles of columns, and whose inputs start on 16-byte boundaries.
int64_t groups_in_bundle(const Product& product) {
  const int64_t for_columns = 16 / std::gcd<int64_t>(16, product.channels / product.groups);
  return std::max(for_columns, 16 / std::gcd<int64_t>(16, product.depth * product.element_size()));
}

}  // namespace

std::optional<DType> multiplied_type(const Context& context, const Value& input, const Value& weights,
                                     int64_t weight_axis) {
  if (!weights.quantization) {
    const bool able = weights.type == DType::F16 ||
                      (context.device.multiplies_bf16 &&
                       (weights.type == DType::BF16 || (weights.type == DType::F32 && context.allow_tf32)));
    return able && input.type != DType::F64 ? std::optional(weights.type) : std::nullopt;
  }
  const Quantization& grid = *weights.quantization;
  if (!input.quantization || input.quantization->scales.size() != 1 || grid.zero_point != 0) return std::nullopt;
  if (grid.scales.size() > 1 && grid.axis != weight_axis) return std::nullopt;
  const bool able = weights.type == DType::I8
                        ? input.type == DType::I8 || input.type == DType::U8
                        : weights.type == DType::F8E4M3 && input.type == weights.type && context.device.has_fp8();
  return able ? std::optional(input.type) : std::nullopt;
}

std::optional<Product> Product::of(const Context& context, const Unit& unit) {
  const Graph& graph = context.graph;
  const Node& node = *unit.anchor;
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr && !node.as<op::MatMul>()) return std::nullopt;
  const Value& input = graph[node.inputs[0]];
  const Value& weights = graph[node.inputs[1]];
  const Value& result = graph[unit.result];
  if (!weights.constant || input.count() == 0 || input.rank() != result.rank()) return std::nullopt;
  const auto type = multiplied_type(context, input, weights, conv ? 0 : weights.rank() - 1);
  if (!type) return std::nullopt;
  Product product{.unit = &unit, .is_convolution = conv != nullptr, .input = node.inputs[0], .input_type = *type};
  if (!input.shape[channel_axis(product, input)].is_number()) return std::nullopt;
  product.depth = input.shape[channel_axis(product, input)].number();
  product.channels = result.shape[channel_axis(product, result)].number();
  if (conv != nullptr) {
    const Value& bias = graph[node.inputs[2]];
    if (!bias.constant || bias.quantization) return std::nullopt;
    const auto [z, y, x] = axes_of(graph, node);
    std::tie(product.z, product.y, product.x) = std::tie(z, y, x);
    product.images = input.shape[0];
    product.is_volume = input.rank() == 5;
    product.groups = conv->groups;
    product.depth /= product.groups;
    if (product.groups > 1 && product.depth < kLeastGroupDepth) return std::nullopt;
    if (product.groups > 1) product.bundled = groups_in_bundle(product);
    // A stage of inputs is wider than a narrow group, and its other channels meet zeros.
    if (product.groups > 1 && context.choices.on(kConfineNan)) return std::nullopt;
  } else {
    if (weights.count() != product.depth * product.channels) return std::nullopt;
    product.x.input = product.x.output = input.count() / product.depth;
  }
  product.parts = parts_in_place(context, product);
  if (const NodeId source = context.uses.producer(context.same_rows(product.input)); source != kNone && !conv) {
    const auto* norm = graph.nodes[source].as<op::Normalize>();
    product.may_read_norm = norm != nullptr && norm->centred && product.element_size() == 2;
  }
  product.result_size = size_of(result.type);
  product.channel_constants = weights.quantization ? 1 : 0;
  product.zero_point = weights.quantization && input.quantization ? input.quantization->zero_point : 0;
  if (product.biases() > kMostZones) return std::nullopt;
  for (const ValueId other : other_inputs(unit)) {
    if (is_channel_constant(graph, product, other)) {
      ++product.channel_constants;
    } else if (graph[other].shape == result.shape) {
      product.operand_size += size_of(graph[other].type);
    }
  }
  product.epilogue_work =
      3 + (result.quantization ? 4 : 0) + (unit.epilogue ? std::ssize(unit.epilogue->as<op::Map>()->expr.code) : 0);
  return product;
}

bool Product::is_pointwise() const {
  return taps() == 1 && std::ranges::all_of(std::array{z, y, x}, [](const ProductAxis& axis) {
           return axis.stride == 1 && axis.output == axis.input;
         });
}

Shape Product::order(const Graph& graph, ValueId value) const {
  return is_convolution ? channels_last_order(graph[value].rank()) : dense_order(graph[value].rank());
}

Lanes Product::lanes_in(Sizes shape, const Index& first, int64_t count) const {
  const int64_t axis = is_convolution ? 1 : std::ssize(shape) - 1;
  shape.erase(shape.begin() + axis);
  Coords coords = unflatten(Index::variable("row", rows()), shape);
  coords.insert(coords.begin() + axis, first);
  return lanes_along(coords, axis, count);
}

double Product::bytes(SymbolValues values) const {
  const int64_t count = images.at(values);
  const int64_t results = count * z.output.at(values) * y.output.at(values) * x.output.at(values);
  const int64_t pixels =
      std::min(count * z.input.at(values) * y.input.at(values) * x.input.at(values), results * taps());
  return double(element_size()) * depth * (pixels * groups + taps() * channels * matrices()) +
         double(results) * channels * (result_size + operand_size);
}

std::string Product::key() const {
  std::string text =
      fmt::format("{} {} {} {} {} {} {} {} {} {}", is_convolution, is_volume, groups, name_of(input_type), images.key(),
                  channels, result_size, operand_size, table_rows(), epilogue_work);
  for (const ProductAxis& a : {z, y, x}) {
    text +=
        fmt::format(" {} {} {} {} {} {}", a.input.key(), a.output.key(), a.filter, a.stride, a.dilation, a.pad_before);
  }
  for (const Part& part : parts) text += fmt::format(" {}", part.count);
  if (gate) text += " gated";
  if (heads) text += fmt::format(" heads {} {} {}", heads->width, heads->granule, heads->table_bytes);
  if (defers_norm) text += " norm";
  return text;
}

int64_t Product::vector(int64_t columns) const {
  return std::gcd(std::max<int64_t>(16 / result_size, 4), (heads ? std::gcd(columns, heads->granule) : columns) / 4);
}

int64_t Product::span(int64_t columns) const { return heads ? heads->width / (4 * vector(columns)) : 1; }

std::span<const Unit> Product::units() const {
  if (gate) return {gate->unit, 2};
  return {unit, 1 + (heads ? heads->layers.size() : defers_norm ? 1 : 0)};
}

std::string Product::family(std::string_view tactic) const {
  return units().size() > 1 ? fmt::format("{}{}", tactic, units().size()) : std::string(tactic);
}

bool Product::suits_columns(int64_t columns) const {
  if (defers_norm && (channels % columns != 0 || channels / columns > kMostMomentParts)) return false;
  return columns % (heads ? heads->width : 16) == 0;
}

void write_weights(KernelWriter& writer, Lowering& lowering, const Product& product, int64_t vector, int64_t row_bytes,
                   std::vector<DepthRun> runs) {
  for (DepthRun& run : runs) run = run.count > 0 ? run : DepthRun{};  // Equal packings are shared.
  const ProductPacking packing{
      product.is_convolution,    product.channels, product.depth, product.taps(), product.channels / product.groups,
      product.bundle_channels(), vector,           row_bytes,     std::move(runs)};
  writer.constant("kLineBytes", packing.line_bytes());
  const auto packed = [&](const Product& one) {
    const Tensor& weights = lowering.graph()[one.unit->anchor->inputs[1]].constant.value();
    return writer.pointer({}, lowering.add_packed({{weights}, packing}), DType::U8, Access::Read);
  };
  const std::string own = packed(product);
  writer.function("const u8* matrix(int index)");
  writer.code.line(
      fmt::format("return {};", product.gate ? fmt::format("index > 0 ? {} : {}", packed(*product.gate), own) : own));
  writer.code.close();
}

std::vector<ValueId> other_inputs(const Unit& unit) {
  std::vector<ValueId> inputs;
  if (unit.epilogue == nullptr) return inputs;
  for (const ValueId input : unit.epilogue->inputs) {
    if (input != unit.anchor->outputs[0] && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
  }
  return inputs;
}

bool is_channel_constant(const Graph& graph, const Product& product, ValueId input) {
  const Value& value = graph[input];
  const Value& result = graph[product.unit->result];
  const int64_t axis = channel_axis(product, result) - (result.rank() - value.rank());
  return value.constant && !value.quantization && is_float(value.type) && value.type != DType::F64 &&
         (value.count() == 1 || (axis >= 0 && value.shape[axis] == value.count()));
}

bool reads_only_channel_constants(const Graph& graph, const Product& product) {
  return std::ranges::all_of(other_inputs(*product.unit),
                             [&](ValueId input) { return is_channel_constant(graph, product, input); });
}

std::optional<Size> row_stride(const View& view, const Shape& order) {
  std::optional<Size> stride;
  Size rows = 1;
  for (auto axis = order.rbegin() + 1; axis != order.rend(); ++axis) {
    if (view.shape[*axis] == 1) continue;
    if (!stride) stride = view.strides[*axis];
    if (view.strides[*axis] != *stride * rows) return std::nullopt;
    rows *= view.shape[*axis];
  }
  return stride.value_or(round_up(view.shape[order.back()], 16));
}

void write_geometry(KernelWriter& writer, const Product& product) {
  writer.alias("Element", product.input_type);
  writer.extent("rows", product.rows());
  writer.extent("height", product.y.output);
  writer.extent("width", product.x.output);
  if (product.is_volume) writer.divisor("layers", product.z.output);
  writer.constant("kVolume", product.is_volume ? 1 : 0);
  for (const auto& [axis, letter, extent] : {std::tuple(product.z, "Z", "Layers"), std::tuple(product.y, "Y", "Height"),
                                             std::tuple(product.x, "X", "Width")}) {
    writer.constant(fmt::format("kFilter{}", extent), axis.filter);
    writer.constant(fmt::format("kStride{}", letter), axis.stride);
    writer.constant(fmt::format("kDilation{}", letter), axis.dilation);
    writer.constant(fmt::format("kPad{}", letter), axis.pad_before);
  }
}

double copying_microseconds(const Context& context, const Product& product, bool reads_upsampled) {
  double microseconds = 0;
  for (const Part& part : product.parts) {
    ValueId source = part.value;
    const Node* node = nullptr;
    while ((node = context.units.lazy(source)) &&
           (is_view(node->op) || (reads_upsampled && node->as<op::Upsample>()))) {
      source = node->inputs[0];
    }
    const Value& value = context.graph[part.value];
    const bool is_planar_input =
        product.is_convolution && source == part.value && context.uses.producer(source) == kNone;
    if (node != nullptr || is_planar_input || value.type != product.input_type) {
      microseconds +=
          streaming_microseconds(context.device, context.sizes.growth(value.count()) * double(value.count().typical()) *
                                                     (size_of(value.type) + product.element_size()));
    }
  }
  return microseconds;
}

}  // namespace pn::cuda
