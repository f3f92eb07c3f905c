#include "cuda/tactics/product.h"

#include <algorithm>
#include <numeric>

#include "base/hash.h"
#include "route/confine_nan.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostBiases = 81;
constexpr int64_t kLeastGroupDepth = 8;  // Narrower groups would be mostly zeros.

int64_t channel_axis(const Product& product, const Value& value) {
  return product.is_convolution ? 1 : value.rank() - 1;
}

/// The epilogue's inputs besides the product, each once.
std::vector<ValueId> other_inputs(const Unit& unit) {
  std::vector<ValueId> inputs;
  if (unit.epilogue == nullptr) return inputs;
  for (const ValueId input : unit.epilogue->inputs) {
    if (input != unit.anchor->outputs[0] && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
  }
  return inputs;
}

/// The type that the input is multiplied in, if the tensor cores can.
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
  const bool able = weights.type == DType::I8 ? input.type == DType::I8 || input.type == DType::U8
                                              : weights.type == DType::F8E4M3 && input.type == weights.type &&
                                                    (context.device.has_warpgroups || context.device.multiplies_fp8);
  return able ? std::optional(input.type) : std::nullopt;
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

/// Whether a tap meets the input, rather than its padding, for the windows of a zone.
bool tap_is_inside(const ProductAxis& axis, int64_t zone, int64_t tap) {
  const int64_t most = axis.clipped_before();
  const int64_t before = most - (axis.may_clip_both_ends() ? zone % (most + 1) : std::min(zone, most));
  const int64_t after = axis.may_clip_both_ends() ? zone / (most + 1) : std::max<int64_t>(zone - most, 0);
  return tap >= before && tap < axis.filter - after;
}

std::string zone_of(const ProductAxis& axis, const Index& window) {
  const Index first = window * axis.stride - axis.pad_before;
  const auto taps_within = [&](const Index& padding, int64_t most) {
    if (most == 0) return std::string("0");
    return fmt::format("min(quot(max({}, 0), {}), {})", (padding + (axis.dilation - 1)).text(), axis.dilation, most);
  };
  return fmt::format("({} - {} + {} * {})", axis.clipped_before(), taps_within(first * -1, axis.clipped_before()),
                     taps_within(first + axis.reach() + 1 - axis.input, axis.clipped_after()),
                     axis.may_clip_both_ends() ? axis.clipped_before() + 1 : 1);
}

/// One channel's bias in each zone, less what the input's zero point adds to its sums.
std::vector<double> biases_of(const Product& product, const Tensor& weights, int64_t channel, double bias,
                              double scale) {
  std::vector<double> biases(product.biases(), bias);
  for (int64_t tap = 0; tap < product.taps() && product.zero_point != 0; ++tap) {
    double sum = 0;
    for (int64_t i = 0; i < product.depth; ++i) {
      sum += weights.real(product.is_convolution ? (channel * product.depth + i) * product.taps() + tap
                                                 : i * product.channels + channel);
    }
    for (int64_t zone = 0; zone < product.biases(); ++zone) {
      const bool inside = tap_is_inside(product.y, zone / product.x.zones(), tap / product.x.filter) &&
                          tap_is_inside(product.x, zone % product.x.zones(), tap % product.x.filter);
      if (inside) biases[zone] -= scale * product.zero_point * sum;
    }
  }
  return biases;
}

/// The rows are the biases, the scale if the product is quantised, and the epilogue's constants.
Tensor channel_table(const Graph& graph, const Product& product, const std::vector<ValueId>& constants,
                     int64_t columns) {
  const Node& anchor = *product.unit->anchor;
  const Value& weights = graph[anchor.inputs[1]];
  const auto& input_grid = graph[product.input].quantization;
  Tensor table(DType::F32, {ceil_div(product.channels, columns), product.table_rows(), columns});
  for (int64_t channel = 0; channel < product.channels; ++channel) {
    const auto entry_of = [&](ValueId constant) {
      return graph[constant].constant.value().real(channel % graph[constant].count().number());
    };
    double scale = 1;
    if (weights.quantization && input_grid) {
      scale = double{input_grid->scales[0]} *
              weights.quantization->scales[channel % std::ssize(weights.quantization->scales)];
    }
    std::vector<double> entries = biases_of(product, weights.constant.value(), channel,
                                            product.is_convolution ? entry_of(anchor.inputs[2]) : 0, scale);
    if (weights.quantization) entries.push_back(scale);
    for (const ValueId constant : constants) entries.push_back(entry_of(constant));
    for (int64_t row = 0; row < product.table_rows(); ++row) {
      table.set_real((channel / columns * product.table_rows() + row) * columns + channel % columns, entries[row]);
    }
  }
  return table;
}

void write_channel_table(KernelWriter& writer, Lowering& lowering, const Product& product,
                         const std::vector<ValueId>& constants, int64_t columns) {
  const Graph& graph = lowering.graph();
  std::vector<Tensor> sources;
  Writer recipe;
  recipe(columns, product.zero_point, product.is_convolution, product.table_rows());
  for (const ProductAxis& axis : {product.y, product.x}) {
    recipe(axis.clipped_before(), axis.clipped_after(), axis.may_clip_both_ends());
  }
  for (const ValueId input : product.unit->anchor->inputs) {
    recipe(graph[input].quantization);
    if (graph[input].constant) sources.push_back(*graph[input].constant);
  }
  for (const ValueId constant : constants) sources.push_back(*graph[constant].constant);
  const Tensor table = lowering.context().cache.packed(sources, "channel table " + sha256(recipe.bytes()), [&] {
    return channel_table(graph, product, constants, columns);
  });
  writer.pointer("channel_table", lowering.add_constant(table), DType::F32, Access::Read);
  writer.constant("kTableRows", product.table_rows());
}

Lanes result_lanes(const Product& product, const Sizes& shape, const Index& first, int64_t count) {
  Sizes outer = shape;
  const int64_t axis = product.is_convolution ? 1 : std::ssize(shape) - 1;
  outer.erase(outer.begin() + axis);
  Coords coords = unflatten(Index::variable("row", product.rows()), outer);
  coords.insert(coords.begin() + axis, first);
  return lanes_along(coords, axis, count);
}

/// Writes `Operands` and `fetch`, which load the epilogue's full-sized inputs as they are stored; returns those inputs.
std::vector<ValueId> write_fetch(KernelWriter& writer, const Graph& graph, const Product& product, int64_t columns,
                                 int64_t vector) {
  const Sizes& shape = graph[product.unit->result].shape;
  const int64_t vectors = product.channels / vector;
  const std::string clamped = product.channels % columns == 0 ? "vector" : fmt::format("min(vector, {})", vectors - 1);
  std::vector<ValueId> fetched;
  Scalars fields, loads;
  for (const ValueId input : other_inputs(*product.unit)) {
    const Value& value = graph[input];
    const bool plain = value.type == DType::F16 || value.type == DType::BF16 || value.type == DType::F32;
    const bool bytes = value.quantization && value.quantization->scales.size() == 1 &&
                       (value.type == DType::I8 || value.type == DType::U8);
    if (value.shape != shape || product.channels % vector != 0 || !(plain || bytes) ||
        is_channel_constant(graph, product, input))
      continue;
    const auto address =
        writer.address(input, result_lanes(product, shape, Index::variable(clamped, vectors) * vector, vector));
    if (!address) continue;
    const std::string type = fmt::format("Vec<u32, {}>", vector * size_of(value.type) / 4);
    fields.push_back(fmt::format("{} at{};", type, fetched.size()));
    loads.push_back(fmt::format("*reinterpret_cast<const {}*>({})", type, *address));
    fetched.push_back(input);
  }
  writer.code.line(fmt::format("struct Operands {{ {} }};", joined(fields, " ")));
  writer.function("Operands fetch(int row, int vector)");
  writer.code.line(fmt::format("return {{{}}};", joined(loads)));
  writer.code.close();
  return fetched;
}

/// The fewest groups whose channels fill whole tiles of columns, and whose inputs start on 16-byte boundaries.
int64_t groups_in_bundle(const Product& product) {
  const int64_t for_columns = 16 / std::gcd<int64_t>(16, product.channels / product.groups);
  return std::max(for_columns, 16 / std::gcd<int64_t>(16, product.depth * product.element_size()));
}

}  // namespace

int64_t ProductAxis::clipped_after() const {
  const Size overhang = (output - 1) * stride + reach() + 1 - pad_before - input;
  return std::min(filter, ceil_div(std::clamp<int64_t>(overhang.high(), 0, pad_after), dilation));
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
    const op::Window& window = conv->window;
    const auto axis_of = [&](int64_t i) {
      return ProductAxis{input.shape[i + 2], result.shape[i + 2], weights.shape[i + 2].number(),
                         window.strides[i],  window.dilations[i], window.pad_before[i],
                         window.pad_after[i]};
    };
    product.images = input.shape[0];
    product.x = axis_of(input.rank() - 3);
    if (input.rank() >= 4) product.y = axis_of(input.rank() - 4);
    product.is_volume = input.rank() == 5;
    if (product.is_volume) product.z = axis_of(0);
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
  product.result_size = size_of(result.type);
  product.channel_constants = weights.quantization ? 1 : 0;
  product.zero_point = weights.quantization && input.quantization ? input.quantization->zero_point : 0;
  if (product.biases() > kMostBiases || (product.is_volume && product.zero_point != 0)) return std::nullopt;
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

double Product::bytes(SymbolValues values) const {
  const int64_t count = images.at(values);
  const int64_t results = count * z.output.at(values) * y.output.at(values) * x.output.at(values);
  const int64_t pixels =
      std::min(count * z.input.at(values) * y.input.at(values) * x.input.at(values), results * taps());
  return double(element_size()) * depth * (pixels * groups + taps() * channels) +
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
  return text;
}

int64_t Product::vector(int64_t columns) const { return std::gcd(std::max<int64_t>(16 / result_size, 4), columns / 4); }

void write_weights(KernelWriter& writer, Lowering& lowering, const Product& product, int64_t vector, int64_t row_bytes,
                   std::vector<DepthRun> runs) {
  for (DepthRun& run : runs) run = run.count > 0 ? run : DepthRun{};  // Equal packings are shared.
  ProductPacking packing{
      product.is_convolution,    product.channels, product.depth, product.taps(), product.channels / product.groups,
      product.bundle_channels(), vector,           row_bytes,     std::move(runs)};
  writer.constant("kLineBytes", packing.line_bytes());
  const Tensor& weights = lowering.graph()[product.unit->anchor->inputs[1]].constant.value();
  writer.pointer("weights", lowering.add_packed({{weights}, std::move(packing)}), DType::U8, Access::Read);
}

void write_epilogue(KernelWriter& writer, Lowering& lowering, const Product& product, int64_t columns, int64_t vector,
                    Ending ending) {
  const Graph& graph = lowering.graph();
  const Unit& unit = *product.unit;
  if (ending == Ending::Store && product.is_convolution) {
    lowering.allocate_image(unit.result);
  } else if (ending == Ending::Store) {
    lowering.allocate(unit.result, product.order(graph, unit.result));
  }
  std::vector<ValueId> constants = other_inputs(unit);
  std::erase_if(constants, [&](ValueId input) { return !is_channel_constant(graph, product, input); });
  const bool quantised = graph[unit.anchor->inputs[1]].quantization.has_value();
  writer.constant("kColumns", columns);
  writer.constant("kVector", vector);
  writer.alias("Sum", is_float(product.input_type) ? DType::F32 : DType::I32);
  write_channel_table(writer, lowering, product, constants, columns);
  const std::vector<ValueId> fetched = write_fetch(writer, graph, product, columns, vector);

  Code& code = writer.code;
  writer.function(
      "auto finish(bool exists, int row, int vector, const Vec<float, kVector>& sums, const float* table, const "
      "Operands& operands)");
  const Index column = Index::variable("vector", round_up(product.channels, columns) / vector) * vector;
  writer.within(column, vector, product.channels, [&](const Index& first, int64_t count) {
    const auto table_row = [&](const std::string& row) {
      return elements_of(code.let("auto", fmt::format("::load<kVector>(table + ({}) * kColumns)", row)), count);
    };
    int64_t next_row = product.biases();
    Scalars values = elements_of("sums", count);
    if (quantised || product.is_convolution) {
      const Coords pixel =
          unflatten(Index::variable("row", product.rows()), {product.images, product.y.output, product.x.output});
      const Scalars biases =
          table_row(product.biases() == 1 ? "0"
                                          : fmt::format("{} * {} + {}", zone_of(product.y, pixel[1]), product.x.zones(),
                                                        zone_of(product.x, pixel[2])));
      const Scalars scales = quantised ? table_row(std::to_string(next_row++)) : Scalars(count, "1.0F");
      for (int64_t i = 0; i < count; ++i)
        values[i] = code.let("f32", fmt::format("fmaf({}, {}, {})", values[i], scales[i], biases[i]));
    }
    std::map<ValueId, Scalars> known;
    for (const ValueId constant : constants) known[constant] = table_row(std::to_string(next_row++));
    for (size_t i = 0; i < fetched.size(); ++i) {
      const Value& value = graph[fetched[i]];
      Scalars& elements = known[fetched[i]] =
          elements_of(code.let("auto", fmt::format("unpack<{}>(operands.at{})", storage_name(value.type), i)), count);
      if (!value.quantization) continue;
      for (std::string& element : elements) {
        element = fmt::format("({} - ({})) * {}", element, value.quantization->zero_point,
                              literal(value.quantization->scales[0], DType::F32));
      }
    }
    // Only the store is conditional, so that the compiler can interleave the work of neighbouring vectors.
    const Lanes lanes = result_lanes(product, graph[unit.result].shape, first, count);
    const Scalars results = writer.apply_epilogue(unit, lanes, values, known);
    if (ending == Ending::Return) return code.line(fmt::format("return {};", vector_of(DType::F32, results)));
    code.open("if (exists)");
    writer.write(unit.result, lanes, results);
    code.close();
  });
  code.close();
}

bool is_channel_constant(const Graph& graph, const Product& product, ValueId input) {
  const Value& value = graph[input];
  const Value& result = graph[product.unit->result];
  const int64_t axis = channel_axis(product, result) - (result.rank() - value.rank());
  return value.constant && !value.quantization && is_float(value.type) && value.type != DType::F64 &&
         (value.count() == 1 || (axis >= 0 && value.shape[axis] == value.count()));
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
