// A kernel's members, its entry point and its step. Reading and writing elements is in elements.cpp.
#include "cuda/lower/kernel_writer.h"

#include <algorithm>
#include <bit>

namespace pn::cuda {
namespace {

const Knob kLaunchTrigger(
    {.name = "cuda:launch_trigger",
     .values = {"wait", "auto", "exit", "start"},
     .per_site = true,
     .is_structural = true,
     .help = "When a kernel lets its dependent launches begin: after its own wait, as it exits, or as it starts. With "
             "auto, a large layer does so as it exits and a small one after its wait. With wait, a decoder's products "
             "do so as they start."});

constexpr std::string_view kGridAxes = "xyz";

/// How many blocks to launch for `turns` of them, beside `others` on the grid's fixed axes. Spare ones cost a
/// nanosecond each, so beyond what the GPU holds at once there are none, and the first blocks take further turns.
int64_t blocks_for_turns(const Context& context, const Geometry& geometry, const Size& turns, int64_t others) {
  const DeviceFacts& device = context.device;
  const int64_t resident = std::clamp<int64_t>(
      std::min(device.shared_bytes_per_multiprocessor / (geometry.shared_bytes + 1024), 1024 / geometry.threads), 1, 8);
  const int64_t at_once = std::max<int64_t>(device.multiprocessors * resident / others, 1);
  const int64_t most = context.sizes.most(context.host_bound(turns));
  const int64_t wanted = std::max(std::min(most + most / 8, at_once), context.sizes.fewest(turns));
  return std::clamp<int64_t>(std::min(wanted, turns.high()), 1, 65535);
}

/// As Release in kernels/launch.cuh.
uint32_t release_of(const Context& context, const Geometry& geometry, const StepInfo& info) {
  constexpr uint32_t kAfterWait = 0, kAtStart = 1, kAtExit = 2;
  if (!context.device.has_dependent_launch) return kAtExit;
  const std::string trigger = info.nodes.empty() ? context.choices.get(kLaunchTrigger)
                                                 : context.choices.get(kLaunchTrigger, context.site(info.nodes[0]));
  if (trigger == "wait") return geometry.runs_ahead ? kAtStart : kAfterWait;
  // Blocks that start early crowd onto the multiprocessors that are free first, which costs large layers dearly.
  if (trigger == "auto") return info.multiply_adds > 800'000'000 || info.bytes > 12'000'000 ? kAtExit : kAfterWait;
  return trigger == "exit" ? kAtExit : kAtStart;
}

}  // namespace

std::string trigger_option(const Context& context, const Node& node) {
  return site_option(kLaunchTrigger, context.site(node.name));
}

StepInfo describe(const Context& context, std::span<const Unit> units) {
  const Graph& graph = context.graph;
  StepInfo info{.name = units.front().anchor->name, .type = graph[units.back().result].type};
  if (units.size() > 1) info.name += " .. " + units.back().anchor->name;
  std::vector<ValueId> counted;
  std::map<DType, int64_t> products_by_type;
  for (const Unit& unit : units) {
    counted.push_back(unit.anchor->outputs[0]);
    counted.push_back(unit.result);
    const int64_t products = multiply_adds_of(graph, *unit.anchor).typical();
    info.multiply_adds += products;
    if (products > 0) products_by_type[graph[unit.anchor->inputs[1]].type] += products;
    for (const Node* node : {unit.anchor, unit.epilogue}) {
      if (node == nullptr) continue;
      info.nodes.push_back(node->name);
      for (const ValueId input : node->inputs) {
        if (std::ranges::count(counted, input) > 0) continue;
        counted.push_back(input);
        info.bytes += graph[input].count().typical() * size_of(graph[input].type);
      }
    }
  }
  if (!products_by_type.empty())
    info.type = std::ranges::max_element(products_by_type, {}, [](const auto& entry) { return entry.second; })->first;
  info.bytes += graph[units.back().result].count().typical() * size_of(graph[units.back().result].type);
  return info;
}

KernelWriter::KernelWriter(Lowering& lowering, std::string header, std::string function)
    : lowering_(lowering), graph_(lowering.graph()), headers_{std::move(header)}, function_(std::move(function)) {}

void KernelWriter::constant(std::string_view name, int64_t value) {
  code.line(fmt::format("static constexpr int {} = {};", name, value));
}

void KernelWriter::constants(std::initializer_list<std::pair<std::string_view, int64_t>> values) {
  for (const auto& [name, value] : values) constant(name, value);
}

std::string KernelWriter::number(std::string_view name, std::string_view type, uint32_t bits) {
  const Pointer value{.index = lowering_.numbers(), .offset = int64_t{bits}};
  for (const Member& member : members_) {
    if (name.empty() && member.type == type && pointer_in(member.argument) == value) return member.name;
  }
  members_.push_back(
      {name.empty() ? fmt::format("n{}", members_.size()) : std::string(name), std::string(type), value});
  return members_.back().name;
}

std::string KernelWriter::calibrated(double value) {
  return number({}, "float", std::bit_cast<uint32_t>(static_cast<float>(value)));
}

std::string KernelWriter::zero_point(int32_t value) { return value == 0 ? "0" : calibrated(value); }

std::string KernelWriter::rounding_of(ValueId value, DType type) {
  const auto& grid = graph_[value].quantization;
  if (!grid || type != graph_[value].type) return "Rounding{1, 0}";
  const std::string inverse_scale = calibrated(1.0 / grid->scales[0]);
  return fmt::format("Rounding{{{}, {}}}", inverse_scale, zero_point(grid->zero_point));
}

std::string KernelWriter::as_stored(ValueId value, const std::string& real) {
  const Value& stored = graph_[value];
  if (!stored.quantization) return fmt::format("widen(narrow<{}>({}))", storage_name(stored.type), real);
  return dequantized(
      fmt::format("stored_step<{}>({}, {})", storage_name(stored.type), real, rounding_of(value, stored.type)),
      *stored.quantization);
}

std::string KernelWriter::dequantized(std::string_view stored, const Quantization& grid, std::string scale) {
  if (scale.empty()) scale = calibrated(grid.scales[0]);
  return fmt::format("(static_cast<f32>({}) - {}) * {}", stored, zero_point(grid.zero_point), scale);
}

void KernelWriter::extent(std::string_view name, const Size& size) {
  std::string type;
  for (size_t i = 0; i < name.size(); ++i) {
    if (name[i] != '_') type += i == 0 || name[i - 1] == '_' ? static_cast<char>(std::toupper(name[i])) : name[i];
  }
  code.line(fmt::format("using {} = {};", type, extent_type(size)));
  getter(fmt::format("int {}", name), code_of(size));
}

void KernelWriter::divisor(std::string_view name, const Size& size) {
  getter(fmt::format("auto by_{}", name), size == 0 ? "1" : divisor_code(size));
}

void KernelWriter::alias(std::string_view name, DType type) {
  code.line(fmt::format("using {} = {};", name, storage_name(type)));
}

void KernelWriter::getter(std::string_view declaration, std::string_view value) {
  code.line(fmt::format("PN_DEVICE {}() const {{ return {}; }}", declaration, value));
}

void KernelWriter::function(std::string_view signature) { code.open(fmt::format("PN_DEVICE {} const", signature)); }

void KernelWriter::touch(BufferId buffer, Access access) {
  auto& list = access == Access::Read ? reads_ : writes_;
  if (std::ranges::count(list, buffer) == 0) list.push_back(buffer);
}

std::string KernelWriter::pointer(std::string_view name, BufferId buffer, DType type, Access access, int64_t offset) {
  touch(buffer, access);
  const Pointer target{.index = buffer, .offset = offset * size_of(type)};
  const std::string declared = fmt::format("{}{}*", access == Access::Read ? "const " : "", storage_name(type));
  for (const Member& member : members_) {
    const auto* other = std::get_if<Pointer>(&member.argument);
    if (name.empty() && other != nullptr && *other == target && member.type == declared) return member.name;
  }
  members_.push_back({name.empty() ? fmt::format("p{}", members_.size()) : std::string(name), declared, target});
  return members_.back().name;
}

void KernelWriter::tensor_map(std::string_view name, BufferId buffer, TensorMap map, Access access) {
  touch(buffer, access);
  map.base.index = buffer;
  members_.push_back({std::string(name), "const TensorMap*", std::move(map)});
}

void KernelWriter::within(const Index& first, int64_t width, const Size& extent,
                          const std::function<void(const Index&, int64_t)>& body) {
  const Size whole = extent / width * width;
  if (surely_less(first.high(), whole)) return body(first, width);
  if (whole != 0) {
    code.open(fmt::format("if ({})", first.below(whole)));
    body(first, width);
    code.close();
  }
  if (whole == extent) return;
  const Size left = extent - whole;
  PN_CHECK(left.is_number() || width == 2);
  const int64_t count = left.is_number() ? left.number() : 1;
  code.open(fmt::format("if ({} == {})", first.text(), code_of(extent - count)));
  body(whole, count);
  code.close();
}

void KernelWriter::launch(const Geometry& geometry, std::string tactic, std::span<const Unit> units) {
  StepInfo info = describe(lowering_.context(), units);
  info.tactic = std::move(tactic);
  launch(geometry, std::move(info));
}

std::array<uint32_t, 3> KernelWriter::write_turns(const Geometry& geometry) {
  std::array<uint32_t, 3> grid{1, 1, 1};
  Sizes open;  // The outermost first.
  std::vector<size_t> axes;
  for (size_t axis = 3; axis-- > 0;) {
    if (geometry.grid[axis].is_number()) {
      grid[axis] = geometry.grid[axis].number();
    } else {
      open.push_back(geometry.grid[axis]);
      axes.push_back(axis);
    }
  }
  if (open.empty()) return grid;
  getter("int turns", code_of(open.count()));
  code.open("PN_DEVICE void start_turn(int turn)");
  const Coords place = unflatten(Index::variable("turn", open.count()), open);
  for (size_t i = 0; i < axes.size(); ++i)
    code.line(fmt::format("block.{} = {};", kGridAxes[axes[i]], place[i].text()));
  code.close();
  const int64_t others = std::max<int64_t>(int64_t{grid[0]} * grid[1] * grid[2], 1);
  grid[axes.back()] = blocks_for_turns(lowering_.context(), geometry, open.count(), others);
  return grid;
}

void KernelWriter::write_map_preparation() {
  Scalars lines;
  for (const Member& member : members_) {
    const auto* map = std::get_if<TensorMap>(&member.argument);
    if (map != nullptr && !map->is_fixed()) lines.push_back(fmt::format("acquire_map(*{});", member.name));
    if (map != nullptr) lines.push_back(fmt::format("prefetch_map(*{});", member.name));
  }
  if (lines.empty()) return;
  function("void prepare_maps()");
  for (const std::string& line : lines) code.line(line);
  code.close();
}

void KernelWriter::launch(const Geometry& geometry, StepInfo info) {
  const Context& context = lowering_.context();
  Step step;
  step.launch.grid = write_turns(geometry);
  write_map_preparation();
  KernelSizes sizes;
  const std::string body = sizes.resolve(code.text());
  std::string size_members;
  std::string start = function_ + "(spec);";
  if (const auto open = std::ranges::find(geometry.grid, false, &Size::is_number); open != geometry.grid.end()) {
    start = fmt::format("take_turns(spec, blockIdx.{0}, gridDim.{0}, [&] {{ {1} }});",
                        kGridAxes[open - geometry.grid.begin()], start);
  }
  if (!sizes.words().empty()) {
    std::map<int32_t, std::string> measured;
    for (const Symbol& symbol : sizes.symbols()) {
      if (!context.measures.contains(symbol.index)) continue;
      const Placement place = lowering_.require(context.measures.at(symbol.index)->outputs[0]);
      measured[symbol.index] = "*" + pointer({}, place.buffer, DType::I64, Access::Read);
    }
    pointer("size_table", lowering_.size_table(), DType::I32, Access::Read);
    size_members = sizes.finish(measured);
    start = "spec.measure_sizes();\n  " + start;
    step.words = sizes.words();
  }

  number("release", "Release", release_of(context, geometry, info));
  std::string fields;
  Scalars parameters, initialisers;
  for (const Member& member : members_) {
    const auto* map = std::get_if<TensorMap>(&member.argument);
    const bool by_value = map != nullptr && map->is_fixed();
    fields += fmt::format("  {} {};\n", member.type, member.name);
    parameters.push_back((by_value ? "const __grid_constant__ TensorMap" : member.type) + " " + member.name);
    initialisers.push_back((by_value ? "&" : "") + member.name);
    step.launch.arguments.push_back(member.argument);
  }
  step.kernel.entry = function_ + "_kernel";
  step.kernel.source = fmt::format(
      "#include \"kernels/launch.cuh\"\n#include \"kernels/moments.cuh\"\n#include \"kernels/{}\"\n"
      "struct Spec {{\n{}  Block block;\n{}  static constexpr int kThreads = {};\n"
      "{}}};\n"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}({}) {{\n"
      "  Spec spec{{{}}};\n  begin_kernel(spec);\n  {}\n}}\n",
      fmt::join(headers_, "\"\n#include \"kernels/"), fields, size_members, geometry.threads, body, geometry.threads,
      geometry.blocks_per_multiprocessor, step.kernel.entry, joined(parameters), joined(initialisers), start);
  std::ranges::copy(geometry.cluster, step.launch.cluster.begin());
  step.launch.threads = geometry.threads;
  step.launch.shared_bytes = geometry.shared_bytes;
  step.reads = reads_;
  step.writes = writes_;
  step.info = std::move(info);
  lowering_.steps.push_back(std::move(step));
}

}  // namespace pn::cuda
