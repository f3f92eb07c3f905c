#include "cuda/tactics/product.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/hash.h"
#include "base/parallel.h"

namespace pn::cuda {
namespace {

int64_t channel_axis(const Product& product, const Value& value) {
  return product.is_convolution ? 1 : value.rank() - 1;
}

/// Whether an input of the epilogue is a float constant that varies along the channels alone.
bool is_channel_constant(const Graph& graph, const Product& product, ValueId input) {
  const Value& value = graph[input];
  const Value& result = graph[product.unit->result];
  const int64_t axis = channel_axis(product, result) - (result.rank() - value.rank());
  return value.constant && !value.quantization && is_float(value.type) && value.type != DType::F64 &&
         (value.count() == 1 || (axis >= 0 && value.shape[axis] == value.count()));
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
  const int capability = context.device.capability;
  if (!weights.quantization) {
    const bool able =
        weights.type == DType::F16 ||
        (capability >= 80 && (weights.type == DType::BF16 || (weights.type == DType::F32 && context.allow_tf32)));
    return able && input.type != DType::F64 ? std::optional(weights.type) : std::nullopt;
  }
  const Quantization& grid = *weights.quantization;
  if (!input.quantization || input.quantization->scales.size() != 1 || grid.zero_point != 0) return std::nullopt;
  if (grid.scales.size() > 1 && grid.axis != weight_axis) return std::nullopt;
  const bool able = weights.type == DType::I8
                        ? input.type == DType::I8 || input.type == DType::U8
                        : weights.type == DType::F8E4M3 && input.type == weights.type && capability == 90;
  return able ? std::optional(input.type) : std::nullopt;
}

/// A part can be read in place if it is stored as the whole is, from a 16-byte boundary.
std::vector<Part> parts_in_place(const Context& context, const Product& product) {
  const Value& whole = context.graph[product.input];
  std::vector<Part> parts = context.parts(product.input, channel_axis(product, whole));
  const bool usable = parts.size() <= 8 && std::ranges::all_of(parts, [&](const Part& part) {
                        const Value& value = context.graph[part.value];
                        return value.type == product.input_type && value.quantization == whole.quantization &&
                               part.first * product.element_size() % 16 == 0;
                      });
  return usable ? parts : std::vector<Part>{{product.input, 0, product.depth}};
}

template <class T>
void pack_weights(const Product& product, const WeightLayout& layout, const Tensor& weights, Tensor& packed) {
  const int64_t per_row = layout.row_bytes / 16;
  const int64_t lines = std::ssize(layout.runs) / per_row;
  const int64_t depth_stride = product.is_convolution ? product.taps() : product.channels;
  const int64_t channel_stride = product.is_convolution ? product.taps() * product.depth : 1;
  const T* from = reinterpret_cast<const T*>(weights.data());
  const auto pack_line = [&](int64_t line) {
    for (int64_t channel = 0; channel < product.channels; ++channel) {
      // Lane t of a quad holds columns 2 t and 2 t + 1 of every eight.
      const int64_t within = channel % layout.vector;
      const int64_t lane = channel / layout.vector % 4;
      const int64_t column =
          channel % layout.columns - lane * layout.vector - within + within / 2 * 8 + lane * 2 + within % 2;
      const int64_t swizzle = column * layout.row_bytes / 128 % per_row;
      std::byte* row =
          packed.data() + ((channel / layout.columns * lines + line) * layout.columns + column) * layout.row_bytes;
      for (int64_t unit = 0; unit < per_row; ++unit) {
        const DepthRun run = layout.runs[line * per_row + unit];
        T* to = reinterpret_cast<T*>(row + (unit ^ swizzle) * 16);
        for (int64_t i = 0; i < run.count; ++i) {
          to[i] = from[channel * channel_stride + (run.first + i) * depth_stride + run.tap];
          if constexpr (sizeof(T) == 4) {  // The tensor cores would truncate to TF32.
            if ((to[i] & 0x7fffffffU) < 0x7f7ff000U) to[i] = (to[i] + 0x1000U) & ~0x1fffU;
          }
        }
      }
    }
  };
  // Small layers are not worth a thread.
  const int64_t tasks = std::clamp<int64_t>(weights.count() / 100000, 1, lines);
  parallel_for(tasks, [&](int64_t task) {
    for (int64_t line = task * lines / tasks; line < (task + 1) * lines / tasks; ++line) pack_line(line);
  });
}

/// Row 0 is the bias. A quantised product has its scale in row 1. The epilogue's constants follow.
Tensor channel_table(const Graph& graph, const Product& product, const std::vector<ValueId>& constants,
                     int64_t columns) {
  const Node& anchor = *product.unit->anchor;
  const Value& weights = graph[anchor.inputs[1]];
  Tensor table(DType::F32, {ceil_div(product.channels, columns), product.table_rows, columns});
  for (int64_t channel = 0; channel < product.channels; ++channel) {
    std::vector<double> entries{product.is_convolution ? graph[anchor.inputs[2]].constant->real(channel) : 0};
    if (weights.quantization) {
      const Quantization& input = *graph[product.input].quantization;
      const std::vector<float>& scales = weights.quantization->scales;
      entries.push_back(double{input.scales[0]} * scales[channel % std::ssize(scales)]);
      const int64_t terms = product.depth * product.taps();
      for (int64_t i = 0; i < terms && input.zero_point != 0; ++i) {
        const int64_t at = product.is_convolution ? channel * terms + i : i * product.channels + channel;
        entries[0] -= entries[1] * input.zero_point * weights.constant->real(at);
      }
    }
    for (const ValueId constant : constants)
      entries.push_back(graph[constant].constant->real(channel % graph[constant].count()));
    for (int64_t row = 0; row < product.table_rows; ++row) {
      table.set_real((channel / columns * product.table_rows + row) * columns + channel % columns, entries[row]);
    }
  }
  return table;
}

void write_channel_table(KernelWriter& writer, Lowering& lowering, const Product& product,
                         const std::vector<ValueId>& constants, int64_t columns) {
  const Graph& graph = lowering.graph();
  std::vector<Tensor> sources;
  Writer recipe;
  recipe(columns, product.is_convolution);
  for (const ValueId input : product.unit->anchor->inputs) {
    recipe(graph[input].quantization);
    if (graph[input].constant) sources.push_back(*graph[input].constant);
  }
  for (const ValueId constant : constants) sources.push_back(*graph[constant].constant);
  const Tensor table = lowering.context().cache.packed(sources, "channel table " + sha256(recipe.bytes()), [&] {
    return channel_table(graph, product, constants, columns);
  });
  writer.pointer("channel_table", lowering.add_constant(table), DType::F32, Access::Read);
  writer.constant("kTableRows", product.table_rows);
}

Lanes result_lanes(const Product& product, const Shape& shape, const Index& first, int64_t count) {
  Shape outer = shape;
  const int64_t axis = product.is_convolution ? 1 : std::ssize(shape) - 1;
  outer.erase(outer.begin() + axis);
  Coords coords = unflatten(Index::variable("row", product.rows()), outer);
  coords.insert(coords.begin() + axis, first);
  return lanes_along(coords, axis, count);
}

/// Writes `Operands` and `fetch`, which load the epilogue's full-sized inputs as they are stored; returns those inputs.
std::vector<ValueId> write_fetch(KernelWriter& writer, const Graph& graph, const Product& product, int64_t columns,
                                 int64_t vector) {
  const Shape& shape = graph[product.unit->result].shape;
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

}  // namespace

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
  product.depth = input.shape[channel_axis(product, input)];
  product.channels = result.shape[channel_axis(product, result)];
  if (conv != nullptr) {
    const Value& bias = graph[node.inputs[2]];
    if (conv->groups != 1 || input.rank() > 4 || !bias.constant || bias.quantization) return std::nullopt;
    const op::Window& window = conv->window;
    const auto axis_of = [&](int64_t i) {
      return ProductAxis{input.shape[i + 2],  result.shape[i + 2],  weights.shape[i + 2], window.strides[i],
                         window.dilations[i], window.pad_before[i], window.pad_after[i]};
    };
    product.images = input.shape[0];
    product.x = axis_of(input.rank() - 3);
    if (input.rank() == 4) product.y = axis_of(0);
    // Copies pad with zeros, which is right only if a stored zero is a real one.
    const bool padded = product.x.pad_before + product.x.pad_after + product.y.pad_before + product.y.pad_after > 0;
    if (padded && weights.quantization && input.quantization->zero_point != 0) return std::nullopt;
  } else {
    if (weights.count() != product.depth * product.channels) return std::nullopt;
    product.x.input = product.x.output = input.count() / product.depth;
  }
  product.parts = parts_in_place(context, product);
  product.result_size = size_of(result.type);
  product.table_rows = weights.quantization ? 2 : 1;
  for (const ValueId other : other_inputs(unit)) {
    if (is_channel_constant(graph, product, other)) {
      ++product.table_rows;
    } else if (graph[other].shape == result.shape) {
      product.operand_size += size_of(graph[other].type);
    }
  }
  product.epilogue_work =
      3 + (result.quantization ? 4 : 0) + (unit.epilogue ? std::ssize(unit.epilogue->as<op::Map>()->expr.code) : 0);
  return product;
}

bool Product::is_pointwise() const {
  return taps() == 1 && x.stride * y.stride == 1 && x.output == x.input && y.output == y.input;
}

Shape Product::order(const Graph& graph, ValueId value) const {
  return is_convolution ? channels_last_order(graph[value].rank()) : dense_order(graph[value].rank());
}

double Product::bytes() const {
  const int64_t pixels = std::min(images * y.input * x.input, rows() * taps());
  return double(element_size()) * depth * (pixels + taps() * channels) +
         double(rows()) * channels * (result_size + operand_size);
}

std::string Product::key() const {
  std::string text = fmt::format("{} {} {} {} {} {} {} {}", is_convolution, name_of(input_type), images, channels,
                                 result_size, operand_size, table_rows, epilogue_work);
  for (const ProductAxis& a : {y, x}) {
    text += fmt::format(" {} {} {} {} {} {}", a.input, a.output, a.filter, a.stride, a.dilation, a.pad_before);
  }
  for (const Part& part : parts) text += fmt::format(" {}", part.count);
  return text;
}

int64_t Product::vector(int64_t columns) const { return std::gcd(std::max<int64_t>(16 / result_size, 4), columns / 4); }

void write_weights(KernelWriter& writer, Lowering& lowering, const Product& product, const WeightLayout& layout) {
  const Tensor& weights = *lowering.graph()[product.unit->anchor->inputs[1]].constant;
  Writer recipe;
  recipe(layout.columns, layout.vector, layout.row_bytes, product.channels, product.is_convolution, product.taps());
  recipe.raw(layout.runs.data(), layout.runs.size() * sizeof(DepthRun));
  const Tensor packed = lowering.context().cache.packed({weights}, "product " + sha256(recipe.bytes()), [&] {
    Tensor bytes(DType::U8, {round_up(product.channels, layout.columns), std::ssize(layout.runs), 16});
    const int64_t size = product.element_size();
    (size == 1   ? pack_weights<uint8_t>
     : size == 2 ? pack_weights<uint16_t>
                 : pack_weights<uint32_t>)(product, layout, weights, bytes);
    return bytes;
  });
  writer.pointer("weights", lowering.add_constant(packed), DType::U8, Access::Read);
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
    const auto table_row = [&](int64_t row) {
      return elements_of(code.let("auto", fmt::format("::load<kVector>(table + {})", row * columns)), count);
    };
    Scalars values = elements_of("sums", count);
    for (int64_t i = 0; i < count && (quantised || product.is_convolution); ++i) {
      values[i] =
          code.let("f32", quantised ? fmt::format("fmaf({}, {}, {})", values[i], table_row(1)[i], table_row(0)[i])
                                    : fmt::format("{} + {}", values[i], table_row(0)[i]));
    }
    std::map<ValueId, Scalars> known;
    for (size_t i = 0; i < constants.size(); ++i) known[constants[i]] = table_row((quantised ? 2 : 1) + i);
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

void write_geometry(KernelWriter& writer, const Product& product) {
  writer.alias("Element", product.input_type);
  writer.constant("kRows", product.rows());
  for (const auto& [axis, letter, extent] :
       {std::tuple(product.y, "Y", "Height"), std::tuple(product.x, "X", "Width")}) {
    writer.constant(fmt::format("k{}", extent), axis.output);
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
      microseconds += streaming_microseconds(context.device,
                                             double(value.count()) * (size_of(value.type) + product.element_size()));
    }
  }
  return microseconds;
}

}  // namespace pn::cuda
