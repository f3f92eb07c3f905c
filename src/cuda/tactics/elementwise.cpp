// The nodes that could have been lazy, as kernels of their own.
#include "cuda/lower/copy.h"
#include "cuda/lower/sweep.h"
#include "cuda/tactics/map_run.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostMaps = 48;
/// Larger tensors gain nothing from sharing a launch, and may lie in orders that no one sweep suits.
constexpr int64_t kMostElementsTogether = 1 << 20;

void emit_elementwise(Lowering& lowering, const Unit& unit) {
  const Graph& graph = lowering.graph();
  const Node& node = *unit.anchor;
  const Value& result = graph[unit.result];
  const Shape order = lowering.memory_order(unit.result);
  const Placement to = lowering.context().units.feeds_window(unit.result) ? lowering.allocate_image(unit.result)
                                                                          : lowering.allocate(unit.result, order);
  const auto* concat = node.as<op::Concat>();
  if (concat == nullptr || node.inputs.size() <= kMaxInlinedParts) {
    StepInfo info = describe(lowering.context(), {&unit, 1});
    info.tactic = "elementwise";
    return launch_elementwise(lowering, &node, unit.result, order, unit.result, to, result.type, std::move(info));
  }
  Placement window = to;
  for (size_t first = 0; first < node.inputs.size(); ++first) {
    const ValueId input = node.inputs[first];
    window.view.shape = graph[input].shape;
    StepInfo info = copy_info(graph[input], result.type);
    info.nodes = {node.name};
    launch_elementwise(lowering, nullptr, input, lowering.memory_order(input), unit.result, window, result.type, info);
    window.view.offset += window.view.shape[concat->axis] * window.view.strides[concat->axis];
  }
}

void emit_maps(Lowering& lowering, const MapRun& run, const std::string& name) {
  const DeviceFacts& device = lowering.context().device;
  const Unit& first = run.units.front();
  const Value& result = lowering.graph()[first.result];
  const Shape order = lowering.memory_order(first.result);
  run.allocate(lowering, order);
  const Sweep sweep(result.shape, order, innermost_axis(order, result.shape),
                    vector_width(device, result.count(), DType::F32));
  KernelWriter writer(lowering, "elementwise.cuh", "elementwise");
  writer.extent("items", sweep.items());
  writer.function("void run(int item)");
  const Lanes lanes = sweep.lanes("item");
  run.write(writer, lowering.context(), lanes, writer.compute(*first.anchor, lanes));
  writer.code.close();
  writer.launch(thread_per_item(device, sweep.items()), name, run.units);
}

void offer_maps(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  if (context.graph[context.units.all()[position].result].count().typical() > kMostElementsTogether) return;
  const MapRun run = MapRun::longest(context, position, kMostMaps);
  if (run.units.size() == 1) return;
  const std::string name = fmt::format("elementwise{}", run.units.size());
  candidates.push_back({name, streaming_microseconds(context.device, double(describe(context, run.units).bytes)),
                        [run, name](Lowering& lowering) { emit_maps(lowering, run, name); }, std::ssize(run.units)});
}

const RegisterTactic kElementwise([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Node& node = *context.units.all()[position].anchor;
  if (is_view(node.op) || node.as<op::Map>() || node.as<op::Concat>() || node.as<op::Pad>() ||
      node.as<op::Upsample>() || node.as<op::Gather>() || node.as<op::GatherElements>() || node.as<op::Count>()) {
    offer_streaming(context, position, "elementwise", 0, emit_elementwise, candidates);
  }
  if (node.as<op::Map>()) offer_maps(context, position, candidates);
});

}  // namespace

}  // namespace pn::cuda
