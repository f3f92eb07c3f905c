// Sizes that depend on data: finding what is to be kept, and making its count a size.
#include "cuda/lower/sweep.h"

namespace pn::cuda {
namespace {

/// Later kernels read the symbol from this one's result, which is always within bounds so that they stay in theirs.
void emit_measure(Lowering& lowering, const Unit& unit) {
  const op::Measure& measure = *unit.anchor->as<op::Measure>();
  lowering.allocate(unit.result, {});
  KernelWriter writer(lowering, "elementwise.cuh", "elementwise");
  Code& code = writer.code;
  writer.extent("items", 1);
  writer.function("void run(int)");
  const std::string size = code.declare("i64", writer.read(unit.anchor->inputs[0], {{}})[0]);
  const std::string faults = writer.pointer({}, lowering.report(), DType::U32, Access::Write);
  const Size limit = least(measure.limit, std::min(measure.symbol.high(), kMostIndexed));
  code.open(fmt::format("if ({0} < {1} || {0} > {2})", size, measure.symbol.low(), code_of(limit)));
  code.line(fmt::format("{}[{}] = 1;", faults, offsetof(Report, bad_size) / sizeof(uint32_t)));
  code.line(fmt::format("{} = {};", size, measure.symbol.low()));
  code.close();
  writer.write(unit.result, {{}}, {size});
  for (const Symbol& symbol : measure.symbol.symbols()) {
    const int64_t place = sizeof(Report) / sizeof(int64_t) + symbol.index;
    code.line(fmt::format("*{} = {};", writer.pointer({}, lowering.report(), DType::I64, Access::Write, place), size));
  }
  code.close();
  writer.launch({.threads = 32}, "measure", {&unit, 1});
}

void emit_positions(Lowering& lowering, const Unit& unit) {
  const Node& node = *unit.anchor;
  const Size length = lowering.graph()[node.inputs[0]].count();
  lowering.allocate(node.outputs[0], {0});
  lowering.allocate(node.outputs[1], {});
  KernelWriter writer(lowering, "positions.cuh", "positions");
  writer.extent("length", length);
  writer.function("bool is_true(int position)");
  writer.code.line(fmt::format("return {};", writer.read(node.inputs[0], {{Index::variable("position", length)}})[0]));
  writer.code.close();
  writer.function("void put(int place, i64 position)");
  writer.write(node.outputs[0], {{Index::variable("place", length)}}, {"position"});
  writer.code.close();
  writer.function("void finish(i64 count)");
  writer.write(node.outputs[1], {{}}, {"count"});
  writer.code.close();
  const int64_t threads = std::clamp<int64_t>(round_up(ceil_div(length.typical(), 8), 32), 128, 1024);
  writer.launch({.threads = threads, .shared_bytes = 128}, "positions", {&unit, 1});
}

void emit_pick_boxes(Lowering& lowering, const Unit& unit) {
  const Node& node = *unit.anchor;
  const Sizes& scores = lowering.graph()[node.inputs[1]].shape;
  const Size& limit = node.as<op::PickBoxes>()->limit;
  lowering.require(node.inputs[0]);
  lowering.allocate(unit.result, dense_order(3));
  const Coords row = unflatten(Index::variable("row", scores[0] * scores[1]), {scores[0], scores[1]});
  const Index position = Index::variable("position", scores[2]);

  KernelWriter writer(lowering, "pick_boxes.cuh", "pick_boxes");
  writer.pointer("entries", lowering.add_scratch(scores.count() * 8), DType::U32, Access::Write);
  writer.extent("boxes", scores[2]);
  writer.extent("limit", limit);
  const auto give = [&](std::string_view signature, ValueId value, const Lanes& lanes) {
    writer.function(signature);
    const Scalars values = writer.read(value, lanes);
    writer.code.line(fmt::format("return {{float({})}};", joined(values, "), float(")));
    writer.code.close();
  };
  give("Box box(int row, int position)", node.inputs[0], lanes_along({row[0], position, 0}, 2, 4));
  give("float score(int row, int position)", node.inputs[1], {{row[0], row[1], position}});
  give("float most_overlap()", node.inputs[2], {{}});
  give("float least_score()", node.inputs[3], {{}});
  writer.function("void put(int row, int place, int position)");
  writer.write(unit.result, {{row[0], row[1], Index::variable("place", limit)}}, {"i64{position}"});
  writer.code.close();
  const int64_t threads = scores[2].typical() > 2048 ? 512 : 128;
  writer.launch({.grid = {scores[0] * scores[1], 1, 1}, .threads = threads, .shared_bytes = 256}, "boxes", {&unit, 1});
}

const RegisterTactic kMeasuring([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Node& node = *context.units.all()[position].anchor;
  if (node.as<op::Measure>()) offer_streaming(context, position, "measure", 0, emit_measure, candidates);
  if (node.as<op::Positions>()) offer_streaming(context, position, "positions", 0, emit_positions, candidates);
  if (node.as<op::PickBoxes>()) offer_streaming(context, position, "boxes", 0, emit_pick_boxes, candidates);
});

}  // namespace
}  // namespace pn::cuda
