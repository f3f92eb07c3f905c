#include "cuda/tactics/attention_layer.h"

#include "cuda/tactics/mask_reach.h"

namespace pn::cuda {
namespace {

/// What these heads repeat, and how often.
std::pair<ValueId, int64_t> distinct_heads(const Context& context, ValueId heads) {
  const Node* reshape = context.units.lazy(heads);
  const Node* repeat = reshape && reshape->as<op::Reshape>() ? context.units.lazy(reshape->inputs[0]) : nullptr;
  if (!repeat || !repeat->as<op::Broadcast>()) return {heads, 1};
  Sizes shape = context.graph[repeat->outputs[0]].shape;
  if (shape.size() != 5 || !shape[2].is_number() ||
      context.graph[heads].shape != Sizes{shape[0], shape[1] * shape[2], shape[3], shape[4]}) {
    return {heads, 1};
  }
  const int64_t group = std::exchange(shape[2], 1).number();
  return context.graph[repeat->inputs[0]].shape == shape ? std::pair(repeat->inputs[0], group)
                                                         : std::pair(heads, int64_t{1});
}

}  // namespace

std::optional<AttentionLayer> AttentionLayer::of(const Context& context, const Unit& unit) {
  if (!unit.anchor->as<op::Attention>()) return std::nullopt;
  const Value& keys = context.graph[unit.anchor->inputs[1]];
  const Sizes& result = context.graph[unit.result].shape;
  if (keys.type != DType::F16 && keys.type != DType::BF16 && keys.type != DType::F32) return std::nullopt;
  if (keys.count() == 0 || (result[0] * result[1]).low() > 65535) return std::nullopt;
  if (!keys.shape[3].is_number() || !result[3].is_number()) return std::nullopt;
  AttentionLayer layer{{&unit,
                        keys.type,
                        {result[0], result[1]},
                        result[0] * result[1],
                        result[2],
                        keys.shape[2],
                        keys.shape[3].number(),
                        result[3].number()},
                       result[1]};
  std::copy_n(unit.anchor->inputs.begin(), 3, layer.operands.begin());
  const auto [shared_keys, key_group] = distinct_heads(context, layer.operands[1]);
  const auto [shared_values, value_group] = distinct_heads(context, layer.operands[2]);
  if (key_group > 1 && key_group == value_group) {
    layer.group = key_group;
    layer.operands = {layer.operands[0], shared_keys, shared_values};
  }
  if (unit.anchor->inputs.size() > 3) {
    const Sizes& mask = context.graph[unit.anchor->inputs[3]].shape;
    layer.mask_rows = mask.size() > 1 ? mask.end()[-2] : 1;
  }
  return layer;
}

AttentionSizes AttentionSizes::at(SymbolValues values) const {
  AttentionSizes fixed = *this;
  for (Size* size : {&fixed.heads, &fixed.queries, &fixed.keys}) *size = std::max<int64_t>(size->at(values), 1);
  return fixed;
}

Lanes AttentionSizes::lanes(const Sizes& axes, const Index& first, int64_t count) const {
  Coords coords = unflatten(Index::variable("head", heads), axes);
  coords.insert(coords.end(), {Index::variable("row", queries), first});
  return lanes_along(coords, std::ssize(coords) - 1, count);
}

std::array<Placement, 3> AttentionLayer::place(Lowering& lowering) const {
  const Shape token_major{0, 2, 1, 3};
  std::array<Placement, 3> places;
  for (size_t i = 0; i < 3; ++i) {
    const bool is_shared = i > 0 && group > 1;
    places[i] = lowering.require_aligned(operands[i], is_shared ? Shape{0, 2, 3, 1, 4} : token_major, type);
    if (!is_shared) continue;
    for (Sizes* axes : {&places[i].view.shape, &places[i].view.strides}) axes->erase(axes->begin() + 2);
  }
  lowering.allocate(unit->result, token_major);
  return places;
}

void AttentionSizes::write_sizes(KernelWriter& writer) const {
  writer.alias("Element", type);
  writer.extent("query_count", queries);
  writer.extent("key_count", keys);
  writer.constant("kDepth", depth);
  writer.constant("kWidth", width);
}

void AttentionLayer::write_constants(KernelWriter& writer) const {
  write_sizes(writer);
  writer.getter("float scale", literal(unit->anchor->as<op::Attention>()->scale, DType::F32));
}

void AttentionLayer::write_mask(KernelWriter& writer, int64_t count) const {
  writer.function(fmt::format("Vec<float, {}> mask(int head, int row, int run)", count));
  const Lanes run = lanes(batch, Index::variable("run", keys / count) * count, count);
  const Scalars values = is_masked() ? writer.read_broadcast(unit->anchor->inputs[3], run) : Scalars(count, "-0.0F");
  writer.code.line(fmt::format("return {};", vector_of(DType::F32, values)));
  writer.code.close();
}

Sizes AttentionLayer::mask_shape(const Graph& graph) const {
  Sizes shape = graph[unit->anchor->inputs[3]].shape;
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  shape[3] = keys;
  return shape;
}

void AttentionLayer::write_reach(KernelWriter& writer, Lowering& lowering) const {
  Sizes shape = mask_shape(lowering.graph());
  const BufferId reaches = require_reaches(lowering, unit->anchor->inputs[3], shape);
  shape = {shape[0], shape[1], ceil_div(shape[2], 64), 1};
  Coords coords = lanes(batch, 0, 1)[0];
  coords[2] = Index::variable("tile", shape[2]);
  for (size_t axis = 0; axis < 2; ++axis) coords[axis] = shape[axis] != 1 ? coords[axis] : 0;
  const std::string base = writer.pointer({}, reaches, DType::I32, Access::Read);
  writer.function("const MaskReach& reach(int head, int tile)");
  writer.code.line(fmt::format("return reinterpret_cast<const MaskReach*>({})[{}];", base,
                               dot(coords, dense_strides(shape)).text()));
  writer.code.close();
}

void AttentionSizes::write_finish(KernelWriter& writer, int64_t slice, int64_t vector) const {
  writer.function(fmt::format("void finish(int head, int row, int vector, const Vec<float, {}>& result)", vector));
  const Index column = Index::variable("vector", round_up(width, slice) / vector) * vector;
  writer.within(column, vector, width, [&](const Index& first, int64_t count) {
    writer.finish(*unit, lanes(batch, first, count), elements_of("result", count));
  });
  writer.code.close();
}

}  // namespace pn::cuda
