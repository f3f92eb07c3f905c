#include "cuda/tactics/constant_mask.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/evaluate.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostFragmentTerms = 1 << 20;

/// Softmax ignores a row's largest term, which is taken out so that the terms that matter round finely. That fails
/// where it is so large as to swallow the scores, and where a score could make up for a term beyond FP16.
bool centre_row(std::span<float> row) {
  const float largest = std::ranges::max(row);
  for (float& term : row) term -= largest;
  return std::abs(largest) <= 1024 &&
         std::ranges::all_of(row, [](float term) { return term >= -6e4F || term <= -1e8F; });
}

Tensor pack_fragments(const ConstantMask& mask, const Shape& shape, int64_t keys, int64_t queries) {
  Tensor table(DType::F16, shape);
  int64_t at = 0;
  for (int64_t matrix = 0; matrix < shape[0] * shape[1]; ++matrix) {
    const Tensor rows = mask.rows(matrix / shape[1], matrix % shape[1], 0, queries, keys);
    std::vector<float> terms(rows.as<float>().begin(), rows.as<float>().end());
    for (int64_t row = 0; row < queries; ++row) {
      if (!centre_row(std::span(terms).subspan(row * keys, keys))) return {DType::F16, {0}};
    }
    for (int64_t i = 0; i < shape[2] * shape[3] * 256; ++i) {
      const int64_t lane = i / 8 % 32, row = std::min(i / 256 / shape[3] * 16 + lane / 4 + i / 2 % 2 * 8, queries - 1);
      const int64_t key = i / 256 % shape[3] * 16 + i / 4 % 2 * 8 + lane % 4 * 2 + i % 2;
      const float term = key < keys ? terms[row * keys + key] : -INFINITY;
      table.set_real(at++, term >= -6e4F ? term : -INFINITY);
    }
  }
  return table;
}

}  // namespace

std::optional<ConstantMask> ConstantMask::of(const Context& context, ValueId mask) {
  ConstantMask found(context, mask);
  Writer recipe;
  if (!found.collect(mask, recipe)) return std::nullopt;
  found.recipe_ = recipe.take();
  return found;
}

/// A constant with four axes. Windows' masks come as one that is repeated for each image, along the same axis.
std::optional<Tensor> ConstantMask::leaf(ValueId value) const {
  const Graph& graph = context_->graph;
  const auto input_of = [&]<class Primitive>(ValueId result, Primitive /*kind*/) {
    const NodeId producer = context_->uses.producer(result);
    return producer != kNone && graph.nodes[producer].template as<Primitive>() ? graph.nodes[producer].inputs[0]
                                                                               : kNone;
  };
  const ValueId spread = input_of(value, op::Reshape{});
  const Value& source =
      graph[spread != kNone && input_of(spread, op::Broadcast{}) != kNone ? input_of(spread, op::Broadcast{}) : value];
  if (!source.constant || source.quantization) return std::nullopt;
  Shape shape = source.constant->shape();
  if (spread != kNone) {
    const Sizes &five = graph[spread].shape, &four = graph[value].shape;
    if (five.size() != 5 || four != Sizes{five[0] * five[1], five[2], five[3], five[4]}) return std::nullopt;
    if (shape.size() == 5 && shape[0] != 1) return std::nullopt;
    if (shape.size() == 5) shape.erase(shape.begin());
  }
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return source.constant->reshaped(shape);
}

bool ConstantMask::collect(ValueId value, Writer& recipe) {
  if (const std::optional<Tensor> constant = leaf(value)) {
    constants_.push_back(*constant);
    recipe(constant->shape());
    period_ = std::lcm(period_, constant->shape()[0]);
    return constant->count() > 0;
  }
  const Value& term = context_->graph[value];
  const NodeId producer = context_->uses.producer(value);
  const Node* node = producer != kNone ? &context_->graph.nodes[producer] : nullptr;
  if (node == nullptr || !(node->as<op::Map>() || node->as<op::Broadcast>()) || term.quantization) return false;
  recipe(node->op, term.type);
  return constants_.size() < 16 &&
         std::ranges::all_of(node->inputs, [&](ValueId input) { return collect(input, recipe); });
}

/// A tensor that broadcasts to the box of `extents` at `starts`.
Tensor ConstantMask::part(ValueId value, const Shape& starts, const Shape& extents) const {
  if (const std::optional<Tensor> constant = leaf(value)) {
    op::Slice box{starts, Shape(4, 1), extents};
    for (size_t axis = 0; axis < 4; ++axis) {
      box.starts[axis] = starts[axis] % constant->shape()[axis];
      if (constant->shape()[axis] == 1) box.shape[axis] = 1;
    }
    return reference::evaluate(box, {*constant})[0];
  }
  const Node& node = context_->graph.nodes[context_->uses.producer(value)];
  std::vector<Tensor> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) operands.push_back(part(input, starts, extents));
  return node.as<op::Map>() ? reference::evaluate(node.op, operands)[0] : operands[0];
}

Tensor ConstantMask::rows(int64_t entry, int64_t head, int64_t first, int64_t count, int64_t keys) const {
  const Shape extents{1, 1, count, keys};
  const Tensor terms = part(mask_, {entry, head, first, 0}, extents).converted(DType::F32);
  return terms.shape() == extents ? terms : reference::evaluate(op::Broadcast{extents}, {terms})[0];
}

Tensor ConstantMask::remembered(const std::string& purpose, const std::function<Tensor()>& make) const {
  return context_->cache.packed(constants_, purpose + recipe_, make);
}

std::optional<Tensor> mask_fragments(const Context& context, ValueId mask, const Sizes& shape, int64_t padded_keys) {
  const std::optional<ConstantMask> constant = ConstantMask::of(context, mask);
  if (!constant || !Sizes(shape.begin() + 1, shape.end()).are_numbers() || shape[2].number() < 2) return std::nullopt;
  const int64_t queries = shape[2].number(), keys = shape[3].number();
  const Shape layout{constant->period(), shape[1].number(), ceil_div(queries, 16), padded_keys / 16, 32, 8};
  if (element_count(layout) > kMostFragmentTerms) return std::nullopt;
  const Tensor table = constant->remembered(fmt::format("fragments {} {} {}", shape_text(layout), queries, keys),
                                            [&] { return pack_fragments(*constant, layout, keys, queries); });
  return table.count() > 0 ? std::optional(table) : std::nullopt;
}

}  // namespace pn::cuda
