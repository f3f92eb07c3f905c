#include "onnx/lowering/emitter.h"

#include <unistd.h>

#include <algorithm>

#include "onnx/definition.h"
#include "onnx/lowering/arrays.h"
#include "reference/evaluate.h"

namespace pn::importer {
namespace {

thread_local Emitter* current_emitter = nullptr;

constexpr int64_t kAlwaysFoldedElements = int64_t{1} << 22;
constexpr size_t kMaxMergedInstructions = 48;
constexpr int64_t kMaxEffort = 4 * kMaxNodes;
/// What estimates take a measured size to be, where nothing bounds it.
constexpr int64_t kTypicalMeasuredSize = 64;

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

bool has_open_sizes(Op op) {
  bool found = false;
  for_each_size(op, [&](const Size& size) { found = found || !size.is_number(); });
  return found;
}

bool has_regions(const Op& op) { return std::holds_alternative<op::If>(op) || std::holds_alternative<op::Loop>(op); }

Val empty_tensor(const TensorType& type) {
  Shape smallest;
  for (const Size& extent : type.shape) smallest.push_back(extent.is_number() ? extent.number() : 1);
  const Val none = Tensor(type.type, smallest);
  return type.shape.are_numbers() ? none : emit_fitting(op::Broadcast{type.shape}, {none});
}

/// The tensor of these elements, if it needs no node: one of constants, or of sizes.
Val without_node(const Elements& elements, const TensorType& result) {
  Sizes sizes;
  std::vector<double> reals;
  for (const Element& element : elements) {
    if (!element.formula || (is_float(result.type) && !element.formula->is_constant())) return {};
    sizes.push_back(element.formula->numerator);
    if (is_float(result.type)) reals.push_back(element.formula->at({}));
  }
  if (elements.empty()) return {};
  const Shape shape = result.shape.numbers();
  return is_float(result.type) ? table(shape, reals, result.type) : Val::of_sizes(sizes, shape, result.type);
}

}  // namespace

Emitter::Emitter(Purpose purpose, int32_t first_free_symbol)
    : shared_(std::make_shared<Shared>(Shared{purpose, first_free_symbol, first_free_symbol})),
      previous_(std::exchange(current_emitter, this)) {}

Emitter::Emitter(Emitter* outer)
    : shared_(outer->shared_),
      previous_(std::exchange(current_emitter, this)),
      outer_(outer),
      node_name_(outer->node_name_),
      node_type_(outer->node_type_) {}

Emitter::~Emitter() { current_emitter = previous_; }

Emitter& Emitter::current() {
  PN_CHECK(current_emitter != nullptr);
  return *current_emitter;
}

Val Emitter::add_input(const std::string& name, DType type, const Sizes& shape) {
  return wrap(graph_.add_input(name, type, shape), kNone);
}

void Emitter::add_output(const std::string& name, const Val& value) { graph_.add_output(name, id_of(value)); }

void Emitter::begin_node(const std::string& name, const std::string& type) {
  node_name_ = name;
  node_type_ = type;
  ++shared_->effort;
  end_of_step();
}

Vals Emitter::emit(const Op& op, const Vals& operands, Check check) {
  if (++shared_->effort > kMaxEffort && compiles()) {
    fail("The model unrolls to more than {} steps, the limit.", kMaxEffort);
  }
  const std::vector<TensorType> types = result_types(op, operands, check);
  const Sizes& shape = types[0].shape;
  if (has_regions(op)) return add_node(op, operands, shape);

  Vals results;
  if (std::ranges::count(shape, Size(0)) > 0) {
    const bool is_basic = std::holds_alternative<op::Broadcast>(op) && operands[0].is_constant();
    if (is_basic && !shape.are_numbers()) return add_node(op, operands, shape);
    for (const TensorType& type : types) results.push_back(empty_tensor(type));
    return results;
  }
  if (should_fold(op, operands, types[0])) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const Val& operand : operands) tensors.push_back(operand.tensor());
    for (Tensor& tensor : reference::evaluate(op, tensors)) results.emplace_back(std::move(tensor), node_name_);
    return results;
  }
  Elements elements = elements_after(op, operands, types[0]);
  if (const Val simpler = shape.are_numbers() ? without_node(elements, types[0]) : shortcut(op, operands, shape)) {
    return {simpler};
  }
  results = add_node(op, operands, shape);
  results[0].state().elements = std::move(elements);
  if (!shape.are_numbers()) note_structure(op, operands, results[0].state());
  return results;
}

void Emitter::add_condition(Condition condition) {
  const char* relation = condition.relation == Condition::Relation::Equal ? "=" : "<";
  if (!stated_conditions_.insert(condition.left.key() + relation + condition.right.key()).second) return;
  condition.reason = fmt::format("node '{}'{} needs {}", node_name_, node_type_.empty() ? "" : " (" + node_type_ + ")",
                                 condition.reason);
  graph_.conditions.push_back(std::move(condition));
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

Size Emitter::new_symbol(int64_t low, int64_t high, int64_t typical) {
  return low >= high ? Size(low) : Size(Symbol{shared_->next_symbol++, low, high, std::clamp(typical, low, high)});
}

bool Emitter::depends_on_data(const Size& size) const {
  return !size.is_number() && size.symbols().back().index >= shared_->first_measured_symbol;
}

Element Emitter::element_of(const Val& value, int64_t index) {
  Val::State& state = value.state();
  if (state.constant) return Element::of(*state.constant, index);
  while (std::ssize(state.elements) <= index) {
    state.elements.push_back({{}, fmt::format("{}[{}]", state.identity, state.elements.size()), state.bounds});
  }
  const Element& element = state.elements[index];
  for (const Emitter* scope = this; scope != nullptr && !element.formula; scope = scope->outer_) {
    const auto found = scope->measured_.find(element.identity);
    if (found != scope->measured_.end()) return Element::of(found->second);
  }
  return element;
}

Size Emitter::measure(const Val& value, int64_t index, const std::optional<Size>& limit,
                      std::optional<int64_t> typical) {
  const Element wanted = element_of(value, index);
  if (wanted.formula) return wanted.formula->numerator;
  Size most = limit.value_or(op::Measure::kUnbounded);
  if (const std::optional<Size>& high = wanted.bounds.high; high && high->high() < op::Measure::kUnbounded) {
    most = limit ? least(most, *high) : *high;
  }
  const bool is_bounded = most.high() < op::Measure::kUnbounded;
  // Even a size with one possible value gets a symbol, or nothing would check the data.
  const int64_t highest = std::clamp<int64_t>(most.high(), 1, op::Measure::kUnbounded);
  const int64_t lowest = std::clamp<int64_t>(wanted.bounds.low.value_or(0).low(), 0, highest - 1);
  const int64_t guess = std::max<int64_t>(is_bounded ? most.typical() / 4 : 0, kTypicalMeasuredSize);
  Size symbol = new_symbol(lowest, highest, std::min(typical.value_or(guess), most.typical()));
  const Val number = value.count() == 1 ? value : slice(reshape(value, {-1}), 0, index, 1);
  add_node(op::Measure{symbol, most}, {cast(reshape(number, {}), DType::I64)}, {});
  measured_[wanted.identity] = symbol;
  return symbol;
}

ValueId Emitter::id_of(const Val& value) {
  const Val::State& state = value.state();
  if (state.home == number_) return state.id;
  const auto [entry, is_new] = visitors_.try_emplace(value.state_, kNone);
  if (!is_new) return entry->second;
  if (state.constant) return entry->second = graph_.add_constant(*state.constant, state.name);
  if (state.id == kNone) return entry->second = add_sizes(state);
  PN_CHECK(outer_ != nullptr);
  captured_.push_back(value);
  return entry->second = graph_.add_input(fmt::format("captured{}", captured_.size() - 1), state.type, state.shape);
}

std::string Emitter::identity_of(const Op& op, const Vals& operands) {
  Writer description;
  description(op);
  for (const Val& operand : operands) {
    const Val::State& state = operand.state();
    description(state.type, state.shape, state.identity);
    if (state.constant) {
      description(is_small(state.shape) ? std::string(state.constant->bytes())
                                        : fmt::format("{}", fmt::ptr(state.constant->data())));
    } else if (state.id == kNone) {
      for (const Element& element : state.elements) description(element.identity);
    }
  }
  return shared_->tracker.identity_of(std::string(description.bytes()));
}

ValueId Emitter::add_sizes(const Val::State& sizes) {
  const auto once = [&](const std::string& key, const Op& op, const std::vector<ValueId>& operands) {
    const auto [entry, is_new] = sizes_as_data_.try_emplace(key);
    if (is_new) entry->second = graph_.add(op, operands, node_name_ + "/size");
    return entry->second;
  };
  std::string key;
  std::vector<ValueId> parts;
  for (const Element& element : sizes.elements) {
    const Size size = element.formula.value_or(Formula{}).numerator;
    key += size.key() + ";";
    parts.push_back(size.is_number() ? graph_.add_constant(Tensor::from_integers({1}, {size.number()}))
                                     : once(size.key(), op::Count{size, 1, 1}, {}));
  }
  ValueId id = parts.size() == 1 ? parts[0] : once(key, op::Concat{0}, parts);
  if (sizes.shape.size() != 1) id = once(key += sizes.shape.text(), op::Reshape{sizes.shape}, {id});
  Expr convert;
  convert.cast(convert.input(0, DType::I64), sizes.type);
  return sizes.type == DType::I64 ? id : once(key += name_of(sizes.type), op::Map{convert}, {id});
}

Val Emitter::wrap(ValueId id, NodeId producer) const {
  Val value;
  value.state_ = std::make_shared<Val::State>(
      Val::State{.type = graph_[id].type, .shape = graph_[id].shape, .id = id, .home = number_, .producer = producer});
  value.state_->identity = fmt::format("{}%{}", number_, id);
  if (value.type() == DType::Bool) value.state_->bounds = {0, 1};
  return value;
}

/// A large tensor made from small constants is cheaper to compute at run time than to store.
bool Emitter::should_fold(const Op& op, const Vals& operands, const TensorType& result) const {
  if (!std::ranges::all_of(operands, &Val::is_constant) || has_open_sizes(op)) return false;
  const int64_t count = result.shape.count().number();
  static const int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (!compiles() && count * size_of(result.type) > memory / 2) {
    fail("A {} tensor of shape {} does not fit in host memory.", name_of(result.type), shape_text(result.shape));
  }
  int64_t largest = 0;
  for (const Val& operand : operands) largest = std::max(largest, operand.tensor().count());
  return !compiles() || count <= std::max(kAlwaysFoldedElements, largest * std::min<int64_t>(std::ssize(operands), 8));
}

std::vector<TensorType> Emitter::result_types(const Op& op, const Vals& operands, Check check) {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const Val& operand : operands) types.push_back({operand.type(), operand.shape()});
  std::vector<Condition> needed;
  types = infer_outputs(op, types, &needed);
  if (std::ssize(types[0].shape) > kMaxRank) fail("A tensor may have at most {} dimensions.", kMaxRank);
  if (check == Check::No) return types;
  for (Condition& condition : needed) {
    // The user knows the ONNX node, and neither the primitive nor the symbols.
    condition.reason.erase(0, name_of(op).size() + std::string_view(" needs ").size());
    if (condition.reason.starts_with("as many elements as")) condition.reason = "a shape that holds all its elements";
    if (condition.reason.starts_with("to broadcast to"))
      condition.reason = "an input that fits the shape it expands to";
    add_condition(std::move(condition));
  }
  return types;
}

/// Empty where they are not followed.
Elements Emitter::elements_after(const Op& op, const Vals& operands, const TensorType& result) {
  if (!is_small(result.shape) || !can_track(op, result.type) || has_open_sizes(op)) return {};
  if (!std::ranges::all_of(operands, is_small, &Val::shape)) return {};
  std::vector<Elements> elements;
  std::vector<Shape> shapes;
  for (const Val& operand : operands) {
    shapes.push_back(operand.shape().numbers());
    Elements& own = elements.emplace_back(element_count(shapes.back()));
    for (int64_t i = 0; i < std::ssize(own); ++i) own[i] = element_of(operand, i);
  }
  return shared_->tracker.after(op, elements, shapes, result.shape.numbers());
}

Vals Emitter::add_node(const Op& op, const Vals& operands, const Sizes& shape) {
  std::vector<ValueId> ids;
  std::vector<Condition> already_stated;
  if (const auto* map = std::get_if<op::Map>(&op)) {
    op::Map merged = merged_map(*map, operands, shape, ids);
    graph_.add(std::move(merged), std::move(ids), {}, &already_stated);
  } else {
    for (const Val& operand : operands) ids.push_back(id_of(operand));
    graph_.add(op, std::move(ids), {}, &already_stated);
  }
  // tidy() makes the names unique among the nodes that survive. The node that computes gets the plain name.
  Node& node = graph_.nodes.back();
  node.name = is_view(op) ? fmt::format("{}/{}", node_name_, name_of(op)) : node_name_;
  std::vector<Bounds> bounds;
  for (const Val& operand : operands) {
    bounds.push_back(operand.is_constant() ? bounds_of(operand.tensor()) : operand.state().bounds);
  }
  const std::string identity = has_regions(op) ? "" : identity_of(op, operands);
  Vals results;
  for (const ValueId id : node.outputs) {
    const Val result = wrap(id, static_cast<NodeId>(graph_.nodes.size()) - 1);
    if (!identity.empty()) result.state().identity = fmt::format("{}:{}", identity, results.size());
    if (result.type() != DType::Bool) {
      result.state().bounds = bounds_after(op, results.size(), bounds, operands.empty() ? shape : operands[0].shape());
    }
    results.push_back(result);
  }
  return results;
}

op::Map Emitter::merged_map(const op::Map& map, const Vals& operands, const Sizes& shape,
                            std::vector<ValueId>& inputs) {
  MergedMap merged;
  merged.append(map.expr, [&](const Instruction& input) {
    const Val& operand = operands[input.integer];
    const NodeId producer = operand.state().home == number_ ? operand.state().producer : kNone;
    const auto* inner = producer >= first_of_step_ ? graph_.nodes[producer].as<op::Map>() : nullptr;
    if (!inner || operand.shape() != shape ||
        merged.expr.code.size() + inner->expr.code.size() > kMaxMergedInstructions) {
      return merged.read(id_of(operand), input.type);
    }
    return merged.append(inner->expr, [&](const Instruction& inner_input) {
      return merged.read(graph_.nodes[producer].inputs[inner_input.integer], inner_input.type);
    });
  });
  inputs = std::move(merged.inputs);
  return {std::move(merged.expr)};
}

}  // namespace pn::importer
