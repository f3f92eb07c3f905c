#include "cuda/tactics/suppress.h"

#include <algorithm>

#include "cuda/lower/sweep.h"

namespace pn::cuda {
namespace {

void emit_suppress(Lowering& lowering, const Unit& unit) {
  const Node& node = *unit.anchor;
  const Sizes& shape = lowering.graph()[unit.result].shape;
  for (const ValueId input : node.inputs) lowering.require(input);
  lowering.allocate(unit.result, {0, 1});
  const Coords at{Index::variable("image", shape[0]), Index::variable("position", shape[1])};

  KernelWriter writer(lowering, "suppress.cuh", "suppress");
  writer.getter("int count", code_of(shape[1]));
  writer.getter("float limit", literal(node.as<op::Suppress>()->iou, DType::F32));
  writer.function("Box box(int image, int position)");
  const Scalars corners = writer.read(node.inputs[0], lanes_along({at[0], at[1], 0}, 2, 4));
  writer.code.line(fmt::format("return {{float({}), i64({})}};", joined(corners, "), float("),
                               writer.read(node.inputs[1], {at})[0]));
  writer.code.close();
  writer.function("void finish(int image, int position, bool kept)");
  writer.write(unit.result, {at}, {"kept"});
  writer.code.close();
  writer.launch(suppress_geometry(lowering.context().device, node, shape), "suppress", {&unit, 1});
}

const RegisterTactic kSuppress([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  if (context.units.all()[position].anchor->as<op::Suppress>()) {
    offer_streaming(context, position, "suppress", 0, emit_suppress, candidates);
  }
});

}  // namespace

Geometry suppress_geometry(const DeviceFacts& device, const Node& node, const Sizes& shape) {
  const int64_t shared_bytes = 32 * (24 + 4) + ceil_div(shape[1].high(), 32) * 4;
  if (shared_bytes > device.shared_bytes_per_block) {
    fail(
        "'{}' suppresses among {} boxes, too many for this GPU. Keep the best few thousand first, or use "
        "--backend=cpu.",
        node.name, shape[1].high());
  }
  return {{shape[0], 1, 1}, std::clamp<int64_t>(round_up(shape[1].typical(), 32), 128, 1024), shared_bytes};
}

}  // namespace pn::cuda
