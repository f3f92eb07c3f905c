#include "cpu/lower/lowering.h"

#include <algorithm>
#include <map>

#include "cpu/lower/chains.h"
#include "cpu/steps/resample.h"
#include "graph/symbols.h"

namespace pn::cpu {
namespace {

const Knob kThreads({.name = "cpu:threads",
                     .values = {"all", "half", "one"},
                     .help = "How many of the cores that the process may use run one inference."});
const Knob kReuseMemory({.name = "cpu:reuse_memory",
                         .help = "Let activations that are never alive together share memory and cache."});

Tensor as_floats(const Tensor& stored, const std::optional<Quantization>& quantization) {
  Tensor numbers = stored.converted(DType::F32);
  if (!quantization) return numbers;
  const std::vector<float>& scales = quantization->scales;
  const int64_t run = scales.size() > 1 ? dense_strides(stored.shape())[quantization->axis] : stored.count();
  Tensor reals(DType::F32, stored.shape());
  const float* from = numbers.as<float>().data();
  float* to = reals.as<float>().data();
  for (int64_t first = 0; first < stored.count(); first += run) {
    const float scale = scales[first / run % scales.size()];
    for (int64_t i = first; i < first + run; ++i) to[i] = (from[i] - quantization->zero_point) * scale;
  }
  return reals;
}

/// A block that was cut from a larger graph may state a value's shape in symbols that no input or node mentions.
std::vector<Symbol> symbols_in(const Graph& graph) {
  std::map<int32_t, Symbol> found;
  for (const Symbol& symbol : symbols_of(graph)) found.emplace(symbol.index, symbol);
  for (const Value& value : graph.values) {
    for (const Size& extent : value.shape) {
      for (const Symbol& symbol : extent.symbols()) found.emplace(symbol.index, symbol);
    }
  }
  std::vector<Symbol> symbols;
  symbols.reserve(found.size());
  for (const auto& [index, symbol] : found) symbols.push_back(symbol);
  return symbols;
}

}  // namespace

Lowering::Lowering(const Graph& source, const InstructionSet& target, Decisions& decided)
    : graph(source), isa(target), decisions(decided), uses_(source), operands_(source.values.size()) {
  const std::string share = decisions.get(kThreads);
  program_.cores = share == "all" ? CoreShare::All : share == "half" ? CoreShare::Half : CoreShare::One;
  program_.symbols = symbols_in(graph);
}

Program Lowering::run() {
  const std::vector<Epilogue> epilogues = find_epilogues(graph, uses_, decisions);
  layout_ = plan_layout(graph, uses_, epilogues, decisions, program_);
  for (const Terminal& terminal : graph.inputs) {
    const Value& value = graph[terminal.value];
    operands_[terminal.value] = temporary(value.shape, row_major_order(value.rank()), Format::of(value));
    program_.inputs.push_back(operands_[terminal.value].buffer);
  }
  // A node with an epilogue runs in the place of its Map, when the residual is ready.
  std::vector<size_t> leaders(graph.nodes.size());
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    leaders[id] = id;
    if (epilogues[id].map != kNone) leaders[epilogues[id].map] = id;
  }
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (epilogues[id].map == kNone) lower_node(graph.nodes[leaders[id]], epilogues[leaders[id]]);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Value& value = graph[graph.outputs[i].value];
    present_nodes_ = {graph.outputs[i].name};
    const Operand from = value.constant ? constant(*value.constant) : input(graph.outputs[i].value);
    const size_t steps = program_.steps.size();
    emit_copy(*this, from,
              {program_.outputs[i], View::dense(value.shape), value.constant ? from.format : Format::of(value)});
    if (program_.steps.size() > steps) program_.reports.back().info.nodes.clear();
  }
  join_chains(program_, decisions);
  plan_arena(program_, decisions.on(kReuseMemory));
  return std::move(program_);
}

void Lowering::lower_node(const Node& node, const Epilogue& epilogue) {
  present_nodes_ = {node.name};
  ValueId result = node.outputs[0];
  if (epilogue.map != kNone) {
    present_nodes_.push_back(graph.nodes[epilogue.map].name);
    result = graph.nodes[epilogue.map].outputs[0];
  }
  if (gives_nothing(graph, node)) {
    for (const ValueId empty : node.outputs) {
      operands_[empty] = temporary(graph[empty].shape, row_major_order(graph[empty].rank()), Format::of(graph[empty]));
    }
    return;
  }
  PN_CHECK(symbols_defined_by(node.op).empty());
  if (is_view(node.op)) return lower_view(node);
  if (is_resampled(*this, node)) return;
  const bool lowered = lower_counting(*this, node) || lower_look_up(*this, node) || lower_map(*this, node) ||
                       lower_stored_product(*this, node, epilogue, result) ||
                       lower_product(*this, node, epilogue, result) || lower_append(*this, node) ||
                       lower_movement(*this, node) || lower_pool(*this, node) || lower_attention(*this, node) ||
                       lower_lines(*this, node, epilogue, result) || lower_indexing(*this, node) ||
                       lower_selection(*this, node) || lower_boxes(*this, node) || lower_recurrent(*this, node);
  PN_CHECK(lowered || epilogue.map == kNone);
  if (!lowered) lower_to_reference(*this, node);
  for (const auto& [from, to] : std::exchange(pending_copies_, {})) emit_copy(*this, from, to);
}

void Lowering::lower_view(const Node& node) {
  const ValueId result = node.outputs[0];
  const Operand source = input(node.inputs[0]);
  if (const std::optional<View> view = apply_view(node.op, source.view)) {
    operands_[result] = source.with(*view);
    return;
  }
  // Only a Reshape can fail. Its result, seen in the source's shape, takes the copy.
  const Sizes& shape = graph[result].shape;
  Operand target = layout_.homes[result];
  if (!target || target.format != source.format || !reshaped(target.view, source.view.shape)) {
    const Shape& order = layout_.orders[result];
    const bool keeps_order = !order.empty() && reshaped(View::in_order(shape, order), source.view.shape);
    target = temporary(shape, keeps_order ? order : row_major_order(shape.size()), source.format);
  }
  emit_copy(*this, source, target.with(reshaped(target.view, source.view.shape).value_or(View{})));
  operands_[result] = target;
}

Operand Lowering::input(ValueId value) {
  const Value& known = graph[value];
  if (!operands_[value] && known.constant) {
    const bool readable =
        Format::of(known).is_real() && (!known.quantization || known.quantization->scales.size() == 1);
    Operand& operand = operands_[value] = constant(*known.constant);
    if (is_real(known) && !readable) {
      Buffer& buffer = program_.buffers[operand.buffer];
      buffer.bytes = known.count() * 4;
      buffer.decode = [grid = known.quantization](const Tensor& stored) { return as_floats(stored, grid); };
      operand.format = {};
    } else {
      operand.format = Format::of(known);
    }
  }
  Operand operand = operands_[value];
  PN_CHECK(operand);
  operand.view.shape = known.shape;  // Its home may state the same extents in another form.
  return operand;
}

Operand Lowering::output(ValueId value) {
  const Operand& home = layout_.homes[value];
  operands_[value] = home ? home : temporary(graph[value].shape, layout_.orders[value], Format::of(graph[value]));
  return input(value);
}

Operand Lowering::output(ValueId value, const Shape& order, const std::function<bool(const View&)>& usable) {
  Operand planned = output(value);
  if (usable(planned.view)) return planned;
  Operand written = temporary(planned.view.shape, order, planned.format);
  if (layout_.homes[value]) {
    pending_copies_.emplace_back(written, planned);
  } else {
    operands_[value] = written;
  }
  return written;
}

Operand Lowering::dense_output(ValueId value) {
  return output(value, row_major_order(graph[value].rank()), [](const View& view) { return view.is_dense(); });
}

Operand Lowering::constant(const Tensor& tensor) {
  program_.buffers.push_back({.bytes = tensor.byte_size(), .constant = tensor});
  return {static_cast<int32_t>(program_.buffers.size()) - 1, View::dense(tensor.shape()), {tensor.type()}};
}

bool Lowering::is_constant(const Operand& operand) const {
  return program_.buffers[operand.buffer].constant.has_value() && operand.is_fixed();
}

Operand Lowering::temporary(const Sizes& shape, const Shape& order, const Format& format) {
  program_.buffers.push_back({.bytes = element_count(shape) * size_of(format.type)});
  return {static_cast<int32_t>(program_.buffers.size()) - 1, View::in_order(shape, order), format};
}

Operand Lowering::copied(const Operand& operand, const Shape& order, const Format& format) {
  Operand copy = temporary(operand.view.shape, order, format);
  emit_copy(*this, operand, copy);
  return copy;
}

Operand Lowering::dense(const Operand& operand) {
  if (operand.view.is_dense())
    return operand.with({operand.view.shape, dense_strides(operand.view.shape), operand.view.offset});
  return copied(operand, row_major_order(operand.view.shape.size()), operand.format);
}

std::vector<Array> Lowering::arrays(const std::vector<Operand>& operands) {
  std::vector<Array> all(operands.size());
  std::ranges::transform(operands, all.begin(), [&](const Operand& operand) { return array(operand); });
  return all;
}

void Lowering::emit(const StepLabel& label, std::unique_ptr<Step> step, const std::vector<Operand>& touched) {
  StepReport report{{present_nodes_[0], label.tactic, label.type, present_nodes_, 0, step->packing().bytes},
                    label.multiply_adds};
  for (const Operand& operand : touched) {
    if (!operand) continue;
    Buffer& buffer = program_.buffers[operand.buffer];
    buffer.last_step = std::ssize(program_.steps);
    if (buffer.first_step < 0) buffer.first_step = buffer.last_step;
    report.traffic.emplace_back(operand.buffer, operand.count() * size_of(operand.format.type));
  }
  program_.steps.push_back(std::move(step));
  program_.reports.push_back(std::move(report));
}

bool has_real_operands(const Graph& graph, const Node& node) {
  const auto usable = [&](ValueId id) { return is_real(graph[id]) && graph[id].count() != 0; };
  return std::ranges::all_of(node.inputs, usable) && usable(node.outputs[0]);
}

}  // namespace pn::cpu
