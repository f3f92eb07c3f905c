// Recognises softmax(scale * q k' + mask) v. Between the two products the scores may be transposed, have their batch
// axes regrouped, be scaled, and be masked by adding or by filling. The scale may also sit on q or k.
//
// A fill becomes a very low addend, which cannot drown a NaN. So keys that no query sees are set to zero, unless they
// are made from the same rows as the values, through which a NaN reaches the model's own result too.
#include <algorithm>
#include <cmath>
#include <set>

#include "passes/passes.h"
#include "passes/scalars.h"

namespace pn::passes {
namespace {

const Knob kFuseAttention({.name = "fuse_attention",
                           .per_site = true,
                           .help = "Compute attention as one layer, without storing its scores."});

constexpr size_t kMostStages = 12;
/// Addends that stand for a fill. The lowest float can take the first without overflowing.
constexpr double kLowFill = -1e30;
constexpr double kLowestFill = -1e37;

/// A node that the scores pass through.
struct Stage {
  const Node* node = nullptr;
  int scores = 0;        // Which of its inputs they are.
  bool swapped = false;  // Whether its output has the keys on the last axis but one.
};

/// From the scores' product to the operand of the second product.
struct ScorePath {
  std::vector<Stage> stages;
  const Node* softmax = nullptr;
  bool zeroes_nan = false;  // PyTorch's guard for rows that are wholly masked.
};

Shape last_two_swapped(int64_t rank) {
  Shape order = identity_order(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

Sizes batch_of(const Sizes& shape) { return {shape.begin(), shape.end() - 2}; }

Sizes with_batch(Sizes batch, const Sizes& shape) {
  batch.insert(batch.end(), shape.end() - 2, shape.end());
  return batch;
}

/// The operand of select(is_nan(p), 0, p), or kNone.
ValueId under_nan_guard(const Rewriter& graph, const Node& node) {
  const Node* test = function_of(node) == Fn::Select ? graph.made_by(node.inputs[0], Fn::IsNan) : nullptr;
  const bool guards = test && test->inputs[0] == node.inputs[2] && graph.scalar(node.inputs[1]) == 0.0 &&
                      graph.used_once(node.inputs[0]) && graph.uses(node.inputs[2]) == 2;
  return guards ? node.inputs[2] : kNone;
}

/// The inputs of a node before the Softmax that may be the scores.
std::vector<int> score_operands(const Rewriter& graph, const Node& node) {
  if (const auto scaled = as_scaled(graph, node.outputs[0])) {
    return scaled->number > 0 ? std::vector<int>{node.inputs[0] == scaled->operand ? 0 : 1} : std::vector<int>{};
  }
  if (function_of(node) == Fn::Add) return {0, 1};
  // Only a fill so low that it drowns every score is the same as an added mask.
  for (int side = 1; function_of(node) == Fn::Select && side <= 2; ++side) {
    if (graph.scalar(node.inputs[3 - side]).value_or(0) <= -1e9) return {side};
  }
  return {};
}

std::optional<ScorePath> trace_scores(const Rewriter& graph, ValueId value, bool swapped, ScorePath path,
                                      int64_t uses = 1) {
  const Node* node = graph.producer(value);
  if (!node || node->inputs.empty() || graph.uses(value) != uses || path.stages.size() == kMostStages)
    return std::nullopt;
  const Sizes& shape = graph.shape(value);
  const int64_t rank = std::ssize(shape);
  path.stages.insert(path.stages.begin(), {node, 0, swapped});
  if (node->as<op::MatMul>()) return path.softmax ? std::optional(path) : std::nullopt;

  const ValueId input = node->inputs[0];
  if (const auto* transpose = node->as<op::Transpose>(); transpose && transpose->order == last_two_swapped(rank)) {
    return trace_scores(graph, input, !swapped, path);
  }
  const bool regroups =
      node->as<op::Reshape>() && graph[input].rank() >= 2 && with_batch(batch_of(shape), graph.shape(input)) == shape;
  if (regroups || (function_of(*node) == Fn::Cast && is_float(graph[input].type))) {
    return trace_scores(graph, input, swapped, path);
  }
  if (path.softmax) {
    for (const int side : score_operands(graph, *node)) {
      path.stages.front().scores = side;
      if (graph.shape(node->inputs[side]) != shape) continue;
      if (auto found = trace_scores(graph, node->inputs[side], swapped, path)) return found;
    }
    return std::nullopt;
  }
  if (const ValueId guarded = under_nan_guard(graph, *node); guarded != kNone && graph.shape(guarded) == shape) {
    path.zeroes_nan = true;
    return trace_scores(graph, guarded, swapped, path, 2);
  }
  const auto* softmax = node->as<op::Softmax>();
  if (!softmax || softmax->log || softmax->axis != rank - (swapped ? 2 : 1)) return std::nullopt;
  path.softmax = node;
  return trace_scores(graph, input, swapped, path);
}

/// Whether the mask is sure to hold no infinity, so that no row of scores is wholly masked.
bool is_surely_finite(const Rewriter& graph, ValueId mask, size_t depth = 0) {
  if (const Tensor* tensor = graph.constant(mask)) {
    for (int64_t i = 0; i < tensor->count(); ++i) {
      if (!std::isfinite(tensor->real(i))) return false;
    }
    return true;
  }
  const Node* node = graph.producer(mask);
  if (!node || depth == kMostStages) return false;
  const auto finite = [&](int operand) { return is_surely_finite(graph, node->inputs[operand], depth + 1); };
  return is_view(node->op) ? finite(0) : function_of(*node) == Fn::Select && finite(1) && finite(2);
}

/// Collects what the nearest products read on the way to `value`. False if any other float input may reach it.
bool find_projected(const Rewriter& graph, ValueId value, std::set<ValueId>& sources, int& steps_left) {
  const Node* node = graph.producer(value);
  if (graph[value].constant || !is_float(graph[value].logical_type())) return true;
  if (!node || --steps_left < 0) return false;
  if (is_product(*node) && !node->as<op::ConvTranspose>()) {
    sources.insert(node->inputs[graph[node->inputs[0]].constant ? 1 : 0]);
    return true;
  }
  return std::ranges::all_of(node->inputs, [&](ValueId id) { return find_projected(graph, id, sources, steps_left); });
}

bool share_their_source(const Rewriter& graph, ValueId keys, ValueId values) {
  std::set<ValueId> of_keys, of_values;
  int steps_left = 128;
  return find_projected(graph, keys, of_keys, steps_left) && find_projected(graph, values, of_values, steps_left) &&
         std::ranges::includes(of_values, of_keys);
}

class AttentionBuilder {
 public:
  AttentionBuilder(Rewriter& graph, const ScorePath& path) : graph_(graph), path_(path) {
    const Sizes batch = batch_of(graph.shape(path.softmax->outputs[0]));
    batch_ = batch.empty() ? Sizes{1, 1} : Sizes{Sizes(batch.begin(), batch.end() - 1).count(), batch.back()};
    for (const Stage& stage : path.stages) {
      if (graph[stage.node->outputs[0]].rank() == 4) batch_ = batch_of(graph.shape(stage.node->outputs[0]));
    }
  }

  /// `side` is the input of `product` that holds the probabilities.
  ValueId build(const Node& product, int side) {
    const Stage& first = path_.stages.front();
    const auto factor = [&](int index) {
      return arranged(unscaled(first.node->inputs[index]), first.node->outputs[0], index == 1, true);
    };
    std::vector<ValueId> operands{factor(first.swapped ? 1 : 0), factor(first.swapped ? 0 : 1),
                                  arranged(product.inputs[1 - side], product.outputs[0], side == 1, true)};
    for (const Stage& stage : path_.stages) {
      if (stage.node == path_.softmax) break;
      absorb(stage);
    }
    if (mask_ != kNone) operands.push_back(mask_);
    if (fills_ && !share_their_source(graph_, operands[1], operands[2])) operands[1] = without_unseen(operands[1]);
    ValueId result = graph_.add(op::Attention{scale_}, std::move(operands), path_.softmax->name);
    if (path_.zeroes_nan && mask_ != kNone && !is_surely_finite(graph_, mask_)) {
      result = graph_.apply(Fn::Select, {graph_.apply(Fn::IsNan, {result}), graph_.add_scalar(0), result});
    }
    if (side == 1) result = graph_.add(op::Transpose{last_two_swapped(4)}, {result});
    return graph_.reshape(result, graph_.shape(product.outputs[0]));
  }

 private:
  /// Gives `value`, which broadcasts against the batch axes of `like`, the attention's two batch axes.
  ValueId arranged(ValueId value, ValueId like, bool swap, bool whole_batch) {
    const Sizes batch = batch_of(graph_.shape(like));
    const Sizes shape = with_rank(graph_.shape(value), graph_[like].rank());
    if (!whole_batch && element_count(batch_of(shape)) == 1) {
      value = graph_.reshape(value, with_batch({1, 1}, shape));
    } else if (!whole_batch && batch == batch_) {
      value = graph_.reshape(value, shape);
    } else {
      value = graph_.reshape(graph_.broadcast(value, with_batch(batch, shape)), with_batch(batch_, shape));
    }
    return swap ? graph_.add(op::Transpose{last_two_swapped(4)}, {value}) : value;
  }

  /// Takes a scale from under any views into the attention's own.
  ValueId unscaled(ValueId value, size_t depth = 0) {
    const Node* node = graph_.producer(value);
    if (!node || !graph_.used_once(value) || depth == kMostStages) return value;
    if (const auto scaled = as_scaled(graph_, value); scaled && scaled->number > 0) {
      scale_ *= scaled->number;
      return unscaled(scaled->operand, depth + 1);
    }
    const ValueId source = is_view(node->op) ? unscaled(node->inputs[0], depth + 1) : node->inputs[0];
    return source == node->inputs[0] ? value : graph_.add(node->op, {source});
  }

  ValueId without_unseen(ValueId keys) {
    const Sizes shape = graph_.shape(mask_);
    const ValueId highest = shape[2] == 1 ? mask_ : graph_.add(op::Reduce{op::Combine::Max, {2}}, {mask_});
    const ValueId unseen = graph_.apply(Fn::LessEqual, {highest, graph_.add_scalar(kLowFill)});
    const ValueId by_row = graph_.reshape(unseen, {shape[0], shape[1], shape[3], 1});
    return graph_.apply(Fn::Select, {by_row, graph_.add_scalar(0, graph_[keys].logical_type()), keys});
  }

  /// As low as can be, if nothing is added to it or scales it up on the way to the softmax.
  [[nodiscard]] double fill_after(const Stage& stage) const {
    for (const Stage* later = &stage + 1; later->node != path_.softmax; ++later) {
      const auto scaled = as_scaled(graph_, later->node->outputs[0]);
      if (function_of(*later->node) == Fn::Add || (scaled && scaled->number > 1)) return kLowFill;
    }
    return kLowestFill;
  }

  void absorb(const Stage& stage) {
    const Node& node = *stage.node;
    const auto operand = [&](int index) { return arranged(node.inputs[index], node.outputs[0], stage.swapped, false); };
    if (const auto scaled = as_scaled(graph_, node.outputs[0])) {
      scale_ *= scaled->number;
      if (mask_ != kNone) mask_ = graph_.apply(Fn::Mul, {mask_, graph_.add_scalar(scaled->number)});
    } else if (function_of(node) == Fn::Add) {
      const ValueId added = operand(1 - stage.scores);
      mask_ = mask_ == kNone ? added : graph_.apply(Fn::Add, {mask_, added});
    } else if (function_of(node) == Fn::Select) {
      const double written = graph_.scalar(node.inputs[3 - stage.scores]).value_or(0);
      const ValueId fill = graph_.add_scalar(std::min(written, fill_after(stage)));
      fills_ = true;
      std::vector<ValueId> choice{operand(0), fill, fill};
      choice[stage.scores] = mask_ == kNone ? graph_.add_scalar(0) : graph_.cast(mask_, DType::F32);
      mask_ = graph_.apply(Fn::Select, choice);
    }
  }

  Rewriter& graph_;
  const ScorePath& path_;
  Sizes batch_;
  double scale_ = 1;
  ValueId mask_ = kNone;
  bool fills_ = false;
};

}  // namespace

bool fuse_attention(Graph& graph, Choices& choices) {
  return Rewriter::sweep(graph, "attention", [&](Rewriter& rewriter, const Node& node) {
    const Value& result = rewriter[node.outputs[0]];
    if (!node.as<op::MatMul>() || !is_float(result.type) || result.type == DType::F64) return kNone;
    for (int side = 0; side < 2; ++side) {
      const Value& weights = rewriter[node.inputs[side]];
      if (weights.count() == 0 || result.count() == 0 || batch_of(weights.shape) != batch_of(result.shape)) continue;
      const auto path = trace_scores(rewriter, node.inputs[side], side == 1, {});
      if (!path || !choices.on(kFuseAttention, path->softmax->name)) continue;
      return AttentionBuilder(rewriter, *path).build(node, side);
    }
    return kNone;
  });
}

}  // namespace pn::passes
