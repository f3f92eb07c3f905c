// A kernel's members, its entry point and its step. Reading and writing elements is in elements.cpp.
#include "cuda/lower/kernel_writer.h"

#include <algorithm>

namespace pn::cuda {
namespace {

const Knob kLaunchTrigger(
    {.name = "cuda:launch_trigger",
     .values = {"wait", "auto", "exit", "start"},
     .per_site = true,
     .help = "When a kernel lets its dependent launches begin: after its own wait, as it exits, or as it starts. With "
             "auto, a large layer does so as it exits and a small one after its wait."});

int64_t multiply_adds_of(const Graph& graph, const Node& node) {
  const int64_t results = graph[node.outputs[0]].count();
  const Value& first = graph[node.inputs[0]];
  if (node.as<op::MatMul>()) return results * first.shape.back();
  if (node.as<op::Conv>() || node.as<op::ConvTranspose>()) {
    const Value& weights = graph[node.inputs[1]];
    return (node.as<op::Conv>() ? results : first.count()) * (weights.count() / std::max<int64_t>(weights.shape[0], 1));
  }
  return node.as<op::Attention>() ? (results + first.count()) * graph[node.inputs[1]].shape[2] : 0;
}

}  // namespace

StepInfo describe(const Context& context, std::span<const Unit> units) {
  const Graph& graph = context.graph;
  StepInfo info{.name = units.front().anchor->name, .type = graph[units.back().result].type};
  if (units.size() > 1) info.name += " .. " + units.back().anchor->name;
  std::vector<ValueId> counted;
  for (const Unit& unit : units) {
    counted.push_back(unit.anchor->outputs[0]);
    counted.push_back(unit.result);
    const int64_t products = multiply_adds_of(graph, *unit.anchor);
    info.multiply_adds += products;
    if (products > 0) info.type = graph[unit.anchor->inputs[1]].type;
    for (const Node* node : {unit.anchor, unit.epilogue}) {
      if (node == nullptr) continue;
      info.nodes.push_back(node->name);
      for (const ValueId input : node->inputs) {
        if (std::ranges::count(counted, input) > 0) continue;
        counted.push_back(input);
        info.bytes += graph[input].count() * size_of(graph[input].type);
      }
    }
  }
  info.bytes += graph[units.back().result].count() * size_of(graph[units.back().result].type);
  return info;
}

KernelWriter::KernelWriter(Lowering& lowering, std::string header, std::string function)
    : lowering_(lowering), graph_(lowering.graph()), header_(std::move(header)), function_(std::move(function)) {}

void KernelWriter::constant(std::string_view name, int64_t value) {
  code.line(fmt::format("static constexpr int {} = {};", name, value));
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

void KernelWriter::within(const Index& first, int64_t width, int64_t extent,
                          const std::function<void(const Index&, int64_t)>& body) {
  const int64_t whole = extent / width * width;
  if (first.high() < whole) return body(first, width);
  if (whole > 0) {
    code.open(fmt::format("if ({})", first.below(whole)));
    body(first, width);
    code.close();
  }
  if (whole < extent) {
    code.open(fmt::format("if ({} == {})", first.text(), whole));
    body(whole, extent - whole);
    code.close();
  }
}

void KernelWriter::launch(const Geometry& geometry, std::string tactic, std::span<const Unit> units) {
  StepInfo info = describe(lowering_.context(), units);
  info.tactic = std::move(tactic);
  launch(geometry, std::move(info));
}

void KernelWriter::launch(const Geometry& geometry, StepInfo info) {
  Step step{.reads = reads_, .writes = writes_};
  std::string fields;
  Scalars parameters, initialisers;
  for (const Member& member : members_) {
    const bool is_map = std::holds_alternative<TensorMap>(member.argument);
    fields += fmt::format("  {} {};\n", member.type, member.name);
    parameters.push_back((is_map ? "const __grid_constant__ TensorMap" : member.type) + " " + member.name);
    initialisers.push_back((is_map ? "&" : "") + member.name);
    step.launch.arguments.push_back(member.argument);
  }
  const Context& context = lowering_.context();
  std::string trigger = context.device.capability < 90 ? "exit"
                        : info.nodes.empty()           ? context.choices.get(kLaunchTrigger)
                                                       : context.choices.get(kLaunchTrigger, info.nodes[0]);
  // Blocks that start early crowd onto the multiprocessors that are free first, which costs large layers dearly.
  if (trigger == "auto") trigger = info.multiply_adds > 800'000'000 || info.bytes > 12'000'000 ? "exit" : "wait";
  step.kernel.entry = function_ + "_kernel";
  step.kernel.source = fmt::format(
      "#include \"kernels/launch.cuh\"\n#include \"kernels/scalar.cuh\"\n#include \"kernels/{}\"\n"
      "struct Spec {{\n{}  static constexpr int kThreads = {};\n  static constexpr Release kRelease = "
      "Release::{};\n{}}};\n"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}({}) {{\n  begin_kernel<Spec>();\n  "
      "{}(Spec{{{}}});\n}}\n",
      header_, fields, geometry.threads,
      trigger == "wait"   ? "AfterWait"
      : trigger == "exit" ? "AtExit"
                          : "AtStart",
      code.text(), geometry.threads, geometry.blocks_per_multiprocessor, step.kernel.entry, joined(parameters),
      function_, joined(initialisers));
  for (size_t axis = 0; axis < 3; ++axis) {
    step.launch.grid[axis] = geometry.grid[axis];
    step.launch.cluster[axis] = geometry.cluster[axis];
  }
  step.launch.threads = geometry.threads;
  step.launch.shared_bytes = geometry.shared_bytes;
  step.info = std::move(info);
  lowering_.steps.push_back(std::move(step));
}

}  // namespace pn::cuda
