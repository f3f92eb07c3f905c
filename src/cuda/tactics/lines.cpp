// Accumulate and Scatter, whose order along one axis matters: a thread walks each line of that axis.
#include "cuda/lower/copy.h"
#include "cuda/lower/sweep.h"
#include "cuda/tactics/combine.h"

namespace pn::cuda {
namespace {

/// Writes `for (step...) { body(coords) }` for each line of `value` along `axis`, after `prelude`.
void walk_lines(Lowering& lowering, const Unit& unit, ValueId value, int64_t axis, const std::string& prelude,
                const std::function<void(KernelWriter&, Coords)>& body) {
  Sizes shape = lowering.graph()[value].shape;
  const Size length = std::exchange(shape[axis], 1);
  const Sweep lines(shape, lowering.memory_order(value), -1, 1);
  KernelWriter writer(lowering, "elementwise.cuh", "elementwise");
  writer.extent("items", lines.items());
  writer.function("void run(int item)");
  writer.code.line(prelude);
  writer.code.open(fmt::format("for (int step = 0; step < {}; ++step)", code_of(length)));
  Coords coords = lines.lanes("item")[0];
  coords[axis] = Index::variable("step", length);
  body(writer, std::move(coords));
  writer.code.close();
  writer.code.close();
  writer.launch(thread_per_item(lowering.context().device, lines.items()), "lines", {&unit, 1});
}

void emit_accumulate(Lowering& lowering, const Unit& unit) {
  const op::Accumulate& accumulate = *unit.anchor->as<op::Accumulate>();
  const ValueId input = unit.anchor->inputs[0];
  const Value& source = lowering.graph()[input];
  const DType type = source.logical_type();
  lowering.allocate(unit.result, lowering.memory_order(input));
  const std::string start = fmt::format("{} total = {};", register_name(type), identity_of(accumulate.combine, type));
  walk_lines(lowering, unit, input, accumulate.axis, start, [&](KernelWriter& writer, Coords coords) {
    Index& along = coords[accumulate.axis];
    if (accumulate.reverse) along = Index(source.shape[accumulate.axis] - 1) - along;
    const std::string term = writer.read(input, {coords})[0];
    if (accumulate.exclusive) writer.write(unit.result, {coords}, {"total"});
    writer.code.line(fmt::format("total = {};", combined(accumulate.combine, "total", term)));
    if (!accumulate.exclusive) writer.write(unit.result, {coords}, {"total"});
  });
}

void emit_scatter(Lowering& lowering, const Unit& unit) {
  const op::Scatter& scatter = *unit.anchor->as<op::Scatter>();
  const std::vector<ValueId>& inputs = unit.anchor->inputs;
  const Value& result = lowering.graph()[unit.result];
  copy_value(lowering, inputs[0], lowering.allocate(unit.result, lowering.memory_order(inputs[0])), result.type);
  if (lowering.graph()[inputs[1]].count() == 0) return;
  walk_lines(lowering, unit, inputs[1], scatter.axis, "", [&](KernelWriter& writer, Coords coords) {
    const Size& extent = result.shape[scatter.axis];
    const std::string update = writer.read(inputs[2], {coords})[0];
    const std::string fault = writer.pointer({}, lowering.report(), DType::U32, Access::Write);
    const std::string place =
        fmt::format("checked_index({}, {}, {})", writer.read(inputs[1], {coords})[0], code_of(extent), fault);
    coords[scatter.axis] = Index::variable(writer.code.let("int", place), extent);
    const std::string present = scatter.combine == op::Combine::Replace ? "" : writer.read(unit.result, {coords})[0];
    writer.write(unit.result, {coords}, {combined(scatter.combine, present, update)});
  });
}

const RegisterTactic kLines([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Node& node = *context.units.all()[position].anchor;
  if (node.as<op::Accumulate>()) offer_streaming(context, position, "lines", 0, emit_accumulate, candidates);
  if (node.as<op::Scatter>()) offer_streaming(context, position, "lines", 0, emit_scatter, candidates);
});

}  // namespace
}  // namespace pn::cuda
