#include "onnx/lowering/emitter.h"

#include <unistd.h>

#include <algorithm>
#include <unordered_set>

#include "onnx/definition.h"
#include "reference/evaluate.h"

namespace pn::importer {
namespace {

thread_local Emitter* current_emitter = nullptr;

constexpr int64_t kAlwaysFoldedElements = int64_t{1} << 22;
constexpr size_t kMaxMergedInstructions = 48;
constexpr int64_t kMaxEffort = 4 * kMaxNodes;

/// One expression put together from several, with each input and each repeated instruction only once.
struct MergedMap {
  Expr expr;
  std::vector<ValueId> inputs;

  int32_t add(const Instruction& step) {
    // Constants are left apart, since 0.0 and -0.0 compare equal.
    const auto same = step.function == Fn::Constant ? expr.code.end() : std::ranges::find(expr.code, step);
    const auto position = static_cast<int32_t>(same - expr.code.begin());
    if (same == expr.code.end()) expr.code.push_back(step);
    return position;
  }
  int32_t read(ValueId value, DType type) {
    const int64_t number = std::ranges::find(inputs, value) - inputs.begin();
    if (number == std::ssize(inputs)) inputs.push_back(value);
    return add({.function = Fn::Input, .type = type, .integer = number});
  }
  /// `input` gives the position that stands for each Input instruction of `source`.
  int32_t append(const Expr& source, const std::function<int32_t(const Instruction&)>& input) {
    std::vector<int32_t> positions;
    for (Instruction step : source.code) {
      for (int i = 0; i < arity_of(step.function); ++i) step.operands[i] = positions[step.operands[i]];
      positions.push_back(step.function == Fn::Input ? input(step) : add(step));
    }
    return positions.back();
  }
};

}  // namespace

Emitter::Emitter(Purpose purpose) : purpose_(purpose), outer_(std::exchange(current_emitter, this)) {}

Emitter::~Emitter() { current_emitter = outer_; }

Emitter& Emitter::current() {
  PN_CHECK(current_emitter != nullptr);
  return *current_emitter;
}

Val Emitter::add_input(const std::string& name, DType type, const Shape& shape) {
  return wrap(graph_.add_input(name, type, shape), kNone);
}

void Emitter::add_output(const std::string& name, const Val& value) { graph_.add_output(name, id_of(value)); }

void Emitter::begin_node(const std::string& name) {
  node_name_ = name;
  ++effort_;
  end_of_step();
}

Vals Emitter::emit(const Op& op, const Vals& operands) {
  if (++effort_ > kMaxEffort && compiles()) fail("The model unrolls to more than {} steps, the limit.", kMaxEffort);
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const Val& operand : operands) types.push_back({operand.type(), operand.shape()});
  types = infer_outputs(op, types);
  if (std::ssize(types[0].shape) > kMaxRank) fail("A tensor may have at most {} dimensions.", kMaxRank);

  Vals results;
  if (element_count(types[0].shape) == 0) {
    for (const TensorType& type : types) results.emplace_back(Tensor(type.type, type.shape));
  } else if (should_fold(operands, types[0])) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const Val& operand : operands) tensors.push_back(operand.tensor());
    for (Tensor& tensor : reference::evaluate(op, tensors)) results.emplace_back(std::move(tensor), node_name_);
  } else {
    if (const auto* map = std::get_if<op::Map>(&op)) {
      add_merged(*map, operands, types[0].shape);
    } else {
      std::vector<ValueId> ids;
      ids.reserve(operands.size());
      for (const Val& operand : operands) ids.push_back(id_of(operand));
      graph_.add(op, std::move(ids));
    }
    // tidy() makes the names unique among the nodes that survive. The node that computes gets the plain name.
    Node& node = graph_.nodes.back();
    node.name = is_view(op) ? fmt::format("{}/{}", node_name_, name_of(op)) : node_name_;
    for (const ValueId id : node.outputs) results.push_back(wrap(id, static_cast<NodeId>(graph_.nodes.size()) - 1));
  }
  return results;
}

Graph Emitter::finish() {
  graph_.tidy();
  std::unordered_set<std::string> taken;
  for (const Terminal& input : graph_.inputs) taken.insert(input.name);
  const auto give_name = [&](ValueId id, std::string name) {
    while (!taken.insert(name).second) name += fmt::format(":{}", id);
    graph_[id].name = std::move(name);
  };
  for (const Node& node : graph_.nodes) {
    for (const ValueId id : node.outputs) give_name(id, node.name);
  }
  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    if (graph_[id].constant) give_name(id, graph_[id].name.empty() ? "constant" : graph_[id].name);
  }
  return std::move(graph_);
}

ValueId Emitter::id_of(const Val& value) {
  Val::State& state = value.state();
  if (state.id == kNone) state.id = graph_.add_constant(value.tensor(), state.name);
  return state.id;
}

Val Emitter::wrap(ValueId id, NodeId producer) const {
  Val value;
  value.state_ = std::make_shared<Val::State>(
      Val::State{.type = graph_[id].type, .shape = graph_[id].shape, .id = id, .producer = producer});
  return value;
}

/// A large tensor made from small constants is cheaper to compute at run time than to store.
bool Emitter::should_fold(const Vals& operands, const TensorType& result) const {
  if (!std::ranges::all_of(operands, &Val::is_constant)) return false;
  const int64_t count = element_count(result.shape);
  static const int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (!compiles() && count * size_of(result.type) > memory / 2) {
    fail("A {} tensor of shape {} does not fit in host memory.", name_of(result.type), shape_text(result.shape));
  }
  int64_t largest = 0;
  for (const Val& operand : operands) largest = std::max(largest, operand.count());
  return !compiles() || count <= std::max(kAlwaysFoldedElements, largest * std::min<int64_t>(std::ssize(operands), 8));
}

void Emitter::add_merged(const op::Map& map, const Vals& operands, const Shape& shape) {
  MergedMap merged;
  merged.append(map.expr, [&](const Instruction& input) {
    const Val& operand = operands[input.integer];
    const NodeId producer = operand.state().producer;
    const auto* inner = producer >= first_of_step_ ? graph_.nodes[producer].as<op::Map>() : nullptr;
    if (!inner || operand.shape() != shape ||
        merged.expr.code.size() + inner->expr.code.size() > kMaxMergedInstructions) {
      return merged.read(id_of(operand), input.type);
    }
    return merged.append(inner->expr, [&](const Instruction& inner_input) {
      return merged.read(graph_.nodes[producer].inputs[inner_input.integer], inner_input.type);
    });
  });
  graph_.add(op::Map{std::move(merged.expr)}, std::move(merged.inputs));
}

}  // namespace pn::importer
