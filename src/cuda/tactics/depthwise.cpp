// Depthwise convolutions on kernels/depthwise.cuh.
#include <algorithm>

#include "base/hash.h"
#include "cuda/lower/product_axis.h"
#include "cuda/lower/rates.h"
#include "cuda/lower/tactic.h"

namespace pn::cuda {
namespace {

constexpr int64_t kDepthwiseThreads = 128;

struct DepthwisePlan {
  const Unit* unit = nullptr;
  Size images;
  int64_t channels = 0;
  ProductAxis y, x;
  int64_t element_bytes = 2, epilogue_work = 0;
  int64_t down = 1, across = 1, width = 1;  // Of a thread's pixels, and its channels.

  [[nodiscard]] int64_t taps() const { return y.filter * x.filter; }
  [[nodiscard]] int64_t input_rows() const { return (down - 1) * y.stride + y.filter; }
  [[nodiscard]] int64_t input_columns() const { return (across - 1) * x.stride + x.filter; }
  [[nodiscard]] int64_t row_registers() const { return input_columns() * ceil_div(width * element_bytes, 4); }
  /// The rows of inputs that load before the first is used.
  [[nodiscard]] int64_t rows_ahead() const { return std::clamp<int64_t>(40 / row_registers() - 1, 1, input_rows()); }
  [[nodiscard]] int64_t registers() const {
    return width * (taps() + down * across + input_columns()) + (rows_ahead() + 1) * row_registers() + 16;
  }
  [[nodiscard]] int64_t resident() const { return std::min<int64_t>(512 / round_up(registers(), 8), 8); }
  [[nodiscard]] Sizes items() const {
    return {images, ceil_div(y.output, down), ceil_div(x.output, across), channels / width};
  }
  [[nodiscard]] std::string name() const { return fmt::format("depthwise.{}x{}.c{}", down, across, width); }

  [[nodiscard]] double microseconds(const DeviceFacts& device, double bytes, SymbolValues values) const {
    using namespace rates::depthwise;
    const auto blocks =
        double(ceil_div(ceil_div(element_count(items().at(values)), kDepthwiseThreads), device.multiprocessors));
    const auto loads = double(input_rows() * input_columns() + taps());
    const auto pixels = double(down * across);
    const double instructions = pixels * double(width * (taps() + epilogue_work)) +
                                loads * (kInstructionsPerLoad + double(width)) + pixels * kInstructionsPerStore;
    // Each quarter of a multiprocessor has one of a block's warps, and they all share the way to memory.
    const double issuing = blocks * std::max(instructions, (loads + pixels) * kCyclesPerAccess);
    const int64_t rounds_of_loads = 1 + input_rows() / (rows_ahead() + 1);
    const double waiting =
        std::ceil(blocks / double(resident())) * (instructions + kLoadLatencyCycles * double(rounds_of_loads));
    const double compute = (std::max(issuing, waiting) + kExposed * std::min(issuing, waiting)) / kCyclesPerMicrosecond;
    return std::max(kLaunchMicroseconds + compute, streaming_microseconds(device, bytes) + kExposed * compute);
  }
};

/// [taps + 1, channels], in units of the input as it is stored. The last row is the bias.
Tensor depthwise_table(const Context& context, const Node& node) {
  const Value &weights = context.graph[node.inputs[1]], &bias = context.graph[node.inputs[2]];
  const auto& input_grid = context.graph[node.inputs[0]].quantization;
  Writer recipe;
  recipe(input_grid, weights.quantization);
  const Tensor &filters = weights.constant.value(), &biases = bias.constant.value();
  return context.cache.packed({filters, biases}, "depthwise " + sha256(recipe.bytes()), [&] {
    const int64_t channels = biases.count(), taps = filters.count() / channels;
    const Quantization grid = weights.quantization.value_or(Quantization{{1}});
    Tensor table(DType::F32, {taps + 1, channels});
    for (int64_t channel = 0; channel < channels; ++channel) {
      const double scale =
          double{grid.scales[channel % std::ssize(grid.scales)]} * (input_grid ? input_grid->scales[0] : 1);
      for (int64_t tap = 0; tap < taps; ++tap)
        table.set_real(tap * channels + channel, (filters.real(channel * taps + tap) - grid.zero_point) * scale);
      table.set_real(taps * channels + channel, biases.real(channel));
    }
    return table;
  });
}

void emit_depthwise(Lowering& lowering, const DepthwisePlan& plan) {
  const Unit& unit = *plan.unit;
  const Value& input = lowering.graph()[unit.anchor->inputs[0]];
  const Placement from = lowering.require_aligned(unit.anchor->inputs[0], channels_last_order(input.rank()));
  lowering.allocate_image(unit.result);
  KernelWriter writer(lowering, "depthwise.cuh", "depthwise");
  writer.alias("Element", input.type);
  writer.pointer("input", from.buffer, input.type, Access::Read);
  writer.pointer("table", lowering.add_constant(depthwise_table(lowering.context(), *unit.anchor)), DType::F32,
                 Access::Read);
  writer.constants({{"kChannels", plan.channels},
                    {"kWidth", plan.width},
                    {"kDown", plan.down},
                    {"kAcross", plan.across},
                    {"kAhead", plan.rows_ahead()},
                    {"kFilterHeight", plan.y.filter},
                    {"kFilterWidth", plan.x.filter},
                    {"kStrideY", plan.y.stride},
                    {"kStrideX", plan.x.stride},
                    {"kPadY", plan.y.pad_before},
                    {"kPadX", plan.x.pad_before}});
  writer.getter("float zero_point", writer.zero_point(input.quantization ? input.quantization->zero_point : 0));
  const Sizes items = plan.items();
  writer.extent("items", items.count());
  writer.extent("height", plan.y.output);
  writer.extent("width", plan.x.output);
  writer.extent("input_height", plan.y.input);
  writer.extent("input_width", plan.x.input);
  const Coords place = unflatten(Index::variable("item", items.count()), items);
  writer.function("void locate(int item, int& image, int& y, int& x, int& vector)");
  writer.code.line(fmt::format("image = {}, y = {}, x = {}, vector = {};", place[0].text(),
                               (place[1] * plan.down).text(), (place[2] * plan.across).text(), place[3].text()));
  writer.code.close();
  const auto stride = [&](int64_t axis) { return code_of(input.shape[axis].high() > 1 ? from.view.strides[axis] : 0); };
  writer.getter("int start", code_of(from.view.offset));
  writer.function("int offset(int image, int y, int x)");
  writer.code.line(fmt::format("return image * {} + y * {} + x * {};", stride(0), input.rank() == 4 ? stride(2) : "0",
                               stride(input.rank() - 1)));
  writer.code.close();
  writer.function("void finish(int image, int y, int x, int vector, const Vec<float, kWidth>& sums)");
  Coords first{Index::variable("image", plan.images), Index::variable("vector", items[3]) * plan.width,
               Index::variable("x", plan.x.output)};
  if (input.rank() == 4) first.insert(first.begin() + 2, Index::variable("y", plan.y.output));
  writer.finish(unit, lanes_along(first, 1, plan.width), elements_of("sums", plan.width));
  writer.code.close();
  writer.launch({.grid = {ceil_div(items.count(), kDepthwiseThreads), 1, 1},
                 .threads = kDepthwiseThreads,
                 .blocks_per_multiprocessor = plan.resident()},
                plan.name(), {&unit, 1});
}

std::optional<DepthwisePlan> depthwise_layer(const Context& context, const Unit& unit) {
  const Graph& graph = context.graph;
  const auto* conv = unit.anchor->as<op::Conv>();
  if (conv == nullptr) return std::nullopt;
  const std::vector<ValueId>& operands = unit.anchor->inputs;
  const Value &input = graph[operands[0]], &weights = graph[operands[1]], &result = graph[unit.result];
  const op::Window& window = conv->window;
  if (input.rank() > 4 || input.shape[1] != conv->groups || result.shape[1] != conv->groups || conv->groups < 8 ||
      !weights.constant || !graph[operands[2]].constant || graph[operands[2]].quantization || input.count() == 0 ||
      size_of(input.type) > 4 || !is_float(input.logical_type()) || std::ranges::max(window.dilations) > 1 ||
      (input.quantization && input.quantization->scales.size() > 1) ||
      (weights.quantization && weights.quantization->axis != 0)) {
    return std::nullopt;
  }
  const auto [z, y, x] = axes_of(graph, *unit.anchor);
  const int64_t work = 1 + (unit.epilogue ? std::ssize(unit.epilogue->as<op::Map>()->expr.code) : 0);
  return DepthwisePlan{&unit, input.shape[0], conv->groups, y, x, size_of(input.type), work};
}

const RegisterTactic kDepthwise([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  std::optional<DepthwisePlan> plan = depthwise_layer(context, unit);
  if (!plan) return;
  const ValueId input = unit.anchor->inputs[0];
  const Node* lazy = context.units.lazy(input);
  while (lazy != nullptr && is_view(lazy->op)) lazy = context.units.lazy(lazy->inputs[0]);
  const double bytes =
      context.sizes.growth(context.graph[unit.result].count()) * double(describe(context, {&unit, 1}).bytes);
  const bool copies = lazy != nullptr || context.uses.producer(input) == kNone;
  const double copying = copies ? streaming_microseconds(context.device, bytes) : 0;
  for (const auto& [down, across] :
       {std::pair(1, 2), {1, 4}, {1, 7}, {1, 16}, {2, 2}, {2, 4}, {2, 7}, {4, 4}, {4, 7}, {7, 7}}) {
    for (const int64_t width : {1, 2, 4, 8}) {
      std::tie(plan->down, plan->across, plan->width) = std::tie(down, across, width);
      if (plan->channels % width != 0 || width * plan->element_bytes > 16 || plan->registers() > 240 ||
          down > plan->y.output.high() || (width == 1 && plan->taps() < 25)) {
        continue;
      }
      const auto estimate = [&](SymbolValues values) { return plan->microseconds(context.device, bytes, values); };
      candidates.push_back({plan->name(), context.sizes.mean(estimate) + copying,
                            [tile = *plan](Lowering& lowering) { emit_depthwise(lowering, tile); }});
    }
  }
});

}  // namespace
}  // namespace pn::cuda
