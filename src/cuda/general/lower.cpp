#include "cuda/general/lower.h"

#include <algorithm>

#include "cuda/general/maps.h"
#include "cuda/general/products.h"
#include "cuda/general/rows.h"
#include "cuda/lower/kernel_writer.h"
#include "graph/symbols.h"

namespace pn::cuda::any_shape {
namespace {

/// Goes through the nodes in order. Views cost nothing; every other node writes its result to memory.
class NodeWalker {
 public:
  explicit NodeWalker(Lowering& lowering)
      : lowering_(lowering),
        context_(lowering.context()),
        graph_(context_.graph),
        launcher_(lowering),
        arrays_(graph_.values.size()) {}

  void run() {
    std::vector<const Node*> product_before(graph_.nodes.size());
    for (size_t id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (graph_[node.outputs[0]].count() == 0) continue;
      if (const NodeId map = epilogue_of(node); map != kNone && product_before[map] == nullptr) {
        product_before[map] = &node;
        continue;
      }
      const Unit unit =
          product_before[id] ? Unit{product_before[id], &node, node.outputs[0]} : Unit{&node, nullptr, node.outputs[0]};
      launcher_.describe(describe(context_, {&unit, 1}));
      run_unit(unit);
    }
    for (size_t index = 0; index < graph_.outputs.size(); ++index) {
      const Array from = array_of(graph_.outputs[index].value);
      if (from.buffer == lowering_.output_buffer(index)) continue;
      launcher_.describe({.name = "copy of " + graph_.outputs[index].name, .type = from.type});
      run_copy(launcher_, from,
               {lowering_.output_buffer(index), FixedView::dense(from.view.shape), from.type, from.quantization});
    }
    launcher_.finish();
  }

 private:
  [[nodiscard]] NodeId epilogue_of(const Node& node) const {
    const NodeId reader = context_.uses.only_reader(node.outputs[0]);
    if (reader == kNone || !tensor_core_type(context_, node)) return kNone;
    const Node& map = graph_.nodes[reader];
    const bool fits = map.as<op::Map>() && fits_epilogue(map.as<op::Map>()->expr, map.inputs.size());
    return fits && graph_[map.outputs[0]].shape == graph_[node.outputs[0]].shape ? reader : kNone;
  }

  Array array_of(ValueId id) {
    std::optional<Array>& known = arrays_[id];
    if (known) return *known;
    const Value& value = graph_[id];
    if (value.constant && value.count() != 0) return known.emplace(launcher_.constant(value));
    const Placement place = lowering_.placement(id).value();  // An input, or empty.
    return known.emplace(Array{place.buffer, FixedView::of(place.view), value.type, value.quantization});
  }

  Array allocate(ValueId id, const Shape& order) {
    const Value& value = graph_[id];
    const auto output = std::ranges::find(graph_.outputs, id, &Terminal::value);
    if (output == graph_.outputs.end())
      return arrays_[id].emplace(launcher_.allocate(value.shape, order, value.type, value.quantization));
    return arrays_[id].emplace(Array{lowering_.output_buffer(output - graph_.outputs.begin()),
                                     FixedView::dense(value.shape), value.type, value.quantization});
  }

  /// As the largest input lies, unless a convolution is to read it.
  Array allocate_like(ValueId id, const std::vector<Array>& inputs) {
    const int64_t rank = graph_[id].rank();
    const FixedView& main =
        std::ranges::max_element(inputs, {}, [](const Array& input) { return element_count(input.view.shape); })->view;
    if (context_.units.feeds_window(id)) return allocate(id, channels_last_order(rank));
    return allocate(id, std::ssize(main.shape) == rank ? main.axis_order() : dense_order(rank));
  }

  void run_unit(const Unit& unit) {
    const Node& node = *unit.anchor;
    const int64_t rank = graph_[unit.result].rank();
    if (const auto type = tensor_core_type(context_, node)) return run_on_tensor_cores(unit, *type);
    std::vector<Array> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(array_of(input));
    if (is_view(node.op)) return run_view(node, inputs[0]);
    if (const auto* attention = node.as<op::Attention>())
      return run_attention(*attention, inputs, allocate(unit.result, {0, 2, 1, 3}));
    if (node.as<op::MatMul>()) return run_fold(launcher_, node.op, inputs, allocate(unit.result, dense_order(rank)));
    if (node.as<op::Conv>() || node.as<op::ConvTranspose>() || node.as<op::Pool>()) {
      return run_fold(launcher_, node.op, inputs, allocate(unit.result, channels_last_order(rank)));
    }
    std::vector<Array> outputs;
    outputs.reserve(node.outputs.size());
    for (const ValueId output : node.outputs) outputs.push_back(allocate_like(output, inputs));
    if (const auto* map = node.as<op::Map>()) return run_map(launcher_, map->expr, inputs, outputs[0]);
    if (node.as<op::Concat>() || node.as<op::Pad>()) return run_placing(node, inputs, outputs[0]);
    if (const auto* upsample = node.as<op::Upsample>()) return run_upsample(*upsample, inputs[0], outputs[0]);
    if (node.as<op::Gather>() || node.as<op::GatherElements>())
      return run_indexing(node, inputs[0], inputs[1], outputs[0]);
    run_rows(launcher_, node, inputs, outputs);
  }

  void run_view(const Node& node, const Array& input) {
    if (const auto view = apply_view(node.op, input.view.sized())) {
      arrays_[node.outputs[0]] = input.with(FixedView::of(*view));
      return;
    }
    const Array dense{lowering_.add_scratch(element_count(input.view.shape) * size_of(input.type)),
                      FixedView::dense(input.view.shape), input.type, input.quantization};
    run_copy(launcher_, input, dense);
    arrays_[node.outputs[0]] = dense.viewed(node.op);
  }

  void run_placing(const Node& node, const std::vector<Array>& inputs, const Array& output) {
    Array window = output;
    if (const auto* pad = node.as<op::Pad>()) {
      run_fill(launcher_, pad->value, output);
      for (size_t axis = 0; axis < pad->before.size(); ++axis)
        window.view.offset += pad->before[axis].number() * window.view.strides[axis];
    }
    for (const Array& input : inputs) {
      window.view.shape = input.view.shape;
      run_copy(launcher_, input, window);
      if (const auto* concat = node.as<op::Concat>())
        window.view.offset += window.view.shape[concat->axis] * window.view.strides[concat->axis];
    }
  }

  /// Each axis becomes two, and the input repeats along the second.
  void run_upsample(const op::Upsample& upsample, const Array& input, const Array& output) {
    FixedView from{.offset = input.view.offset};
    FixedView to{.offset = output.view.offset};
    for (size_t axis = 0; axis < upsample.factors.size(); ++axis) {
      from.shape.insert(from.shape.end(), {input.view.shape[axis], upsample.factors[axis]});
      from.strides.insert(from.strides.end(), {input.view.strides[axis], 0});
      to.strides.insert(to.strides.end(),
                        {output.view.strides[axis] * upsample.factors[axis], output.view.strides[axis]});
    }
    to.shape = from.shape;
    run_copy(launcher_, input.with(from), output.with(to));
  }

  void run_indexing(const Node& node, Array data, Array indices, const Array& output) {
    const auto* whole_slices = node.as<op::Gather>();
    const int64_t axis = whole_slices ? whole_slices->axis : node.as<op::GatherElements>()->axis;
    const int64_t extent = data.view.shape[axis];
    const int64_t stride = std::exchange(data.view.strides[axis], 0);
    if (whole_slices != nullptr) {
      data.view.strides.insert(data.view.strides.erase(data.view.strides.begin() + axis), indices.view.shape.size(), 0);
      indices.view.strides.insert(indices.view.strides.begin(), axis, 0);
      indices.view.strides.resize(output.view.shape.size());
    }
    data.view.shape = indices.view.shape = output.view.shape;
    run_gather(launcher_, data, indices, extent, stride, output);
  }

  void run_on_tensor_cores(const Unit& unit, DType type) {
    const Node& node = *unit.anchor;
    const auto* conv = node.as<op::Conv>();
    const Value& weights = graph_[node.inputs[1]];
    const int64_t rank = graph_[unit.result].rank();
    const std::vector<ValueId> operands = unit.epilogue ? unit.epilogue->inputs : node.outputs;

    Follower follower;
    std::vector<int64_t> numbers;
    for (const ValueId operand : operands) {
      numbers.push_back(std::ssize(follower.inputs));
      if (operand != node.outputs[0]) follower.inputs.push_back(array_of(operand));
    }
    Expr& expr = follower.expr;
    int32_t product = expr.input(std::ssize(follower.inputs) + (conv ? 1 : 0), DType::F32);
    if (conv != nullptr) {
      Shape per_channel(rank - 1, 1);
      per_channel[0] = weights.shape[0].number();
      follower.inputs.push_back(array_of(node.inputs[2]).viewed(op::Reshape{per_channel}));
      product = expr.apply(Fn::Add, product, expr.input(std::ssize(follower.inputs) - 1, DType::F32));
    }
    std::vector<int32_t> moved;
    for (Instruction step : unit.epilogue ? unit.epilogue->as<op::Map>()->expr.code : std::vector<Instruction>{}) {
      const bool is_product = step.function == Fn::Input && operands[step.integer] == node.outputs[0];
      if (step.function == Fn::Input) step.integer = numbers[step.integer];
      for (int32_t& operand : step.operands) operand = operand < 0 ? operand : moved[operand];
      if (!is_product) expr.code.push_back(step);
      moved.push_back(is_product ? product : static_cast<int32_t>(expr.code.size()) - 1);
    }
    if (!moved.empty() && moved.back() == product) expr.code.resize(product + 1);

    const Array second = weights.constant
                             ? launcher_.constant(weights, weight_order(conv != nullptr, weights.rank()), type)
                             : array_of(node.inputs[1]);
    run_product(launcher_, conv, type, array_of(node.inputs[0]), second, follower,
                allocate(unit.result, conv ? channels_last_order(rank) : dense_order(rank)));
  }

  void run_attention(const op::Attention& attention, const std::vector<Array>& inputs, const Array& output) {
    const DType type = inputs[1].logical_type();
    const DType wide = type == DType::F64 ? type : DType::F32;
    const auto tensor_cores = tensor_core_type(context_, type);
    Shape square = output.view.shape;
    square[3] = inputs[1].view.shape[2];
    const Array scores = launcher_.allocate(square, dense_order(4), wide);
    const Array weights = launcher_.allocate(square, dense_order(4), type);
    const auto multiply = [&](const Array& a, const Array& b, Follower follower, const Array& to) {
      if (tensor_cores && a.view.shape[3] > 0)
        return run_product(launcher_, nullptr, *tensor_cores, a, b, follower, to);
      follower.inputs.push_back(launcher_.allocate(to.view.shape, dense_order(4), wide));
      run_fold(launcher_, op::MatMul{}, {a, b}, follower.inputs.back());
      run_map(launcher_, follower.expr, follower.inputs, to);
    };
    Follower scale{.inputs = {inputs.begin() + 3, inputs.end()}};
    const int32_t product = scale.expr.input(std::ssize(scale.inputs), wide);
    const int32_t scaled = scale.expr.apply(Fn::Mul, product, scale.expr.constant(attention.scale, wide));
    if (inputs.size() > 3) scale.expr.apply(Fn::Add, scaled, scale.expr.input(0, wide));
    multiply(inputs[0], inputs[1].viewed(op::Transpose{{0, 1, 3, 2}}), scale, scores);
    run_rows(launcher_, {.op = op::Softmax{.axis = 3}}, {scores}, {weights});
    Follower keep;
    keep.expr.input(0, wide);
    multiply(weights, inputs[2], keep, output);
  }

  Lowering& lowering_;
  const Context& context_;
  const Graph& graph_;
  Launcher launcher_;
  std::vector<std::optional<Array>> arrays_;
};

}  // namespace

bool can_lower(const Graph& graph) {
  const size_t last_known = Op(op::Suppress{}).index();
  return symbols_of(graph).empty() &&
         std::ranges::all_of(graph.nodes, [&](const Node& node) { return node.op.index() <= last_known; });
}

Lowering lower(const Context& context) {
  Lowering lowering(context);
  NodeWalker(lowering).run();
  return lowering;
}

}  // namespace pn::cuda::any_shape
