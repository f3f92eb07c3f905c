#include "cuda/tactics/rows.h"

#include <algorithm>
#include <bit>

#include "cuda/lower/rates.h"
#include "cuda/lower/sweep.h"
#include "cuda/tactics/combine.h"

namespace pn::cuda {
namespace {

/// The input as rows, and how the threads share them.
struct RowLayout {
  Sweep rows, along;
  bool adjacent = false;
  int64_t sharers = 1, threads = 128;

  [[nodiscard]] Lanes lanes() const {
    Lanes lanes = along.lanes("vector");
    const Coords row = rows.lanes("row")[0];
    for (Coords& coords : lanes) std::ranges::transform(coords, row, coords.begin(), std::plus());
    return lanes;
  }
};

/// `spread` doubles the threads of a row that many times.
RowLayout lay_out_rows(Lowering& lowering, const Node& node, int spread) {
  const Value& input = lowering.graph()[node.inputs[0]];
  const Shape order = lowering.memory_order(node.inputs[0]);
  const Shape axes = row_axes(node, input.rank());
  Sizes kept = input.shape;
  Sizes reduced(input.rank(), 1);
  for (const int64_t axis : axes) reduced[axis] = std::exchange(kept[axis], 1);
  const int64_t fastest = innermost_axis(order, input.shape);
  const bool adjacent = std::ranges::count(axes, fastest) > 0 && input.count() != 0;
  RowLayout layout{{kept, order, -1, 1}, {reduced, order, adjacent ? fastest : -1, 8}, adjacent};

  const int64_t rows = layout.rows.items().typical();
  // A lone row may be far longer than is typical, as a decoder's mask is, and spare threads cost it nothing.
  const int64_t vectors = std::max<int64_t>(layout.along.items().typical(),
                                            rows == 1 ? std::clamp<int64_t>(layout.along.items().high(), 1, 1024) : 1);
  const int64_t busy = lowering.context().device.multiprocessors * 512;
  int64_t& sharers = layout.sharers;
  const int64_t most = std::min<int64_t>(adjacent || rows < 8 ? 1024 : 32, std::bit_ceil<uint64_t>(vectors));
  while (sharers < most && (vectors > sharers * (adjacent ? 4 : 16) || (rows * sharers < busy && sharers < 32)))
    sharers *= 2;
  sharers = std::clamp<int64_t>(spread >= 0 ? sharers << spread : sharers >> -spread, 1, most);
  layout.threads = adjacent ? std::max<int64_t>(sharers, rows * sharers < busy / 4 ? 32 : 128)
                            : std::clamp<int64_t>(sharers * 16, 64, 1024);
  return layout;
}

void write_reduce(KernelWriter& writer, const Unit& unit, const RowLayout& layout, DType type) {
  const op::Combine combine = unit.anchor->as<op::Reduce>()->combine;
  const std::string_view element = register_name(type);
  // A mean of small integers must not wrap on the way.
  const DType total = combine == op::Combine::Mean && !is_float(type) ? DType::I64 : type;
  writer.function(fmt::format("{} identity()", register_name(total)));
  writer.code.line(fmt::format("return {};", identity_of(combine, total)));
  writer.code.close();
  writer.function(fmt::format("{0} combine({0} a, {0} b)", register_name(total)));
  writer.code.line(fmt::format("return {};", combined(combine, "a", "b")));
  writer.code.close();
  writer.function(fmt::format("void finish(int row, {} total)", register_name(total)));
  const std::string divisor =
      fmt::format("static_cast<{}>({})", register_name(total), code_of(layout.along.shape.count()));
  const std::string mean = fmt::format("static_cast<{}>(fn::div(total, {}))", element, divisor);
  writer.finish(unit, layout.rows.lanes("row"), {combine == op::Combine::Mean ? mean : "total"});
  writer.code.close();
}

void emit_rows(Lowering& lowering, const MapRun& run, int spread, const std::string& name) {
  const Unit& unit = run.units.front();
  const Node& node = *unit.anchor;
  const DType type = lowering.graph()[node.inputs[0]].logical_type();
  const RowLayout layout = lay_out_rows(lowering, node, spread);
  run.allocate(lowering, layout.rows.order);
  const auto* extreme = node.as<op::ArgExtreme>();
  const auto* softmax = node.as<op::Softmax>();
  const auto* normalize = node.as<op::Normalize>();

  KernelWriter writer(lowering, "rows.cuh",
                      extreme     ? "arg_extreme"
                      : softmax   ? "softmax"
                      : normalize ? "normalize"
                                  : "reduce");
  writer.code.line(fmt::format("using Element = {};", register_name(type)));
  writer.extent("rows", layout.rows.items());
  writer.extent("vectors", layout.along.items());
  writer.constant("kWidth", layout.along.width);
  writer.constant("kSharers", layout.sharers);
  writer.constant("kAdjacent", layout.adjacent ? 1 : 0);
  writer.function("Vec<Element, kWidth> load(int row, int vector)");
  writer.code.line(fmt::format("return {};", vector_of(type, writer.read(node.inputs[0], layout.lanes()))));
  writer.code.close();
  if (extreme != nullptr) {
    writer.constant("kLargest", extreme->largest ? 1 : 0);
    writer.constant("kLastOfTies", extreme->last_of_ties ? 1 : 0);
    writer.function("void finish(int row, i64 position)");
    writer.finish(unit, layout.rows.lanes("row"), {"position"});
    writer.code.close();
  } else if (softmax != nullptr || normalize != nullptr) {
    if (softmax != nullptr) writer.constant("kLog", softmax->log ? 1 : 0);
    if (normalize != nullptr) {
      writer.constant("kCentred", normalize->centred ? 1 : 0);
      writer.code.line(
          fmt::format("PN_DEVICE Element epsilon() const {{ return {}; }}", literal(normalize->epsilon, type)));
    }
    const auto is_constant = [&](ValueId input) { return lowering.graph()[input].constant.has_value(); };
    write_row_finish(writer, lowering.context(), run, layout.lanes(), is_constant, "int row, int vector",
                     "int row, int vector");
  } else {
    write_reduce(writer, unit, layout, type);
  }
  const bool across_warps = layout.sharers > (layout.adjacent ? 32 : 1);
  writer.launch({.grid = {ceil_div(layout.rows.items(), layout.threads / layout.sharers), 1, 1},
                 .threads = layout.threads,
                 .shared_bytes = across_warps ? layout.threads * 16 : 0},
                name, run.units);
}

const RegisterTactic kRows([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  const Node& node = *unit.anchor;
  if (!node.as<op::Reduce>() && !node.as<op::ArgExtreme>() && !node.as<op::Softmax>() && !node.as<op::Normalize>())
    return;
  using namespace rates::rows;
  double time = streaming_microseconds(context.device, static_cast<double>(describe(context, {&unit, 1}).bytes));
  // A thread here takes such a row one scattered element at a time.
  if (const auto rows = context.pixel_rows.find(node.outputs[0]); rows != context.pixel_rows.end()) {
    time += double(rows->second.pixels.typical() * rows->second.group) *
            (node.as<op::Normalize>() ? kMicrosecondsPerScatteredNormalized : kMicrosecondsPerScatteredElement);
  }
  const auto offer = [&](const MapRun& run, const std::string& family) {
    for (const auto& [suffix, spread] : {std::pair{"", 0}, {".narrow", -1}, {".wide", 1}, {".wider", 2}}) {
      const std::string name = family + suffix;
      candidates.push_back(
          {name, time + kJoinMicroseconds + kMicrosecondsPerUnusualWidth * std::abs(spread),
           [run, spread = spread, name](Lowering& lowering) { emit_rows(lowering, run, spread, name); },
           std::ssize(run.units)});
    }
  };
  offer({{&unit, 1}}, "rows");
  if (!node.as<op::Softmax>() && !node.as<op::Normalize>()) return;
  const MapRun run = MapRun::longest(context, position, 2);
  if (std::ranges::count(run.units.back().anchor->inputs, unit.result) > 0) offer(run, "rows2");
});

}  // namespace

void write_row_finish(KernelWriter& writer, const Context& context, const MapRun& run, const Lanes& lanes,
                      const std::function<bool(ValueId)>& is_early, std::string_view early_place,
                      std::string_view place) {
  const Graph& graph = context.graph;
  const Unit& unit = run.units.front();
  std::map<ValueId, Scalars> known;
  for (const ValueId input : unit.epilogue ? unit.epilogue->inputs : std::vector<ValueId>{}) {
    if (input != unit.anchor->outputs[0] && is_early(input)) known[input] = {};
  }
  Scalars fields;
  for (const auto& [input, names] : known) {
    fields.push_back(fmt::format("Vec<{}, kWidth> at{};", register_name(graph[input].logical_type()), fields.size()));
  }
  writer.code.line(fmt::format("struct Constants {{ {} }};", joined(fields, " ")));
  writer.function(fmt::format("Constants constants({})", early_place));
  Scalars loaded;
  for (auto& [input, names] : known) {
    names = elements_of(fmt::format("early.at{}", loaded.size()), std::ssize(lanes));
    loaded.push_back(vector_of(graph[input].logical_type(), writer.read_broadcast(input, lanes)));
  }
  writer.code.line(fmt::format("return {{{}}};", joined(loaded)));
  writer.code.close();
  writer.function(fmt::format("void finish({}, const Vec<Element, kWidth>& values, const Constants& early)", place));
  run.write(writer, context, lanes,
            writer.apply_epilogue(unit, lanes, elements_of("values", std::ssize(lanes)), known));
  writer.code.close();
}

}  // namespace pn::cuda
