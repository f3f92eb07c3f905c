#include "precision/taps.h"

#include <algorithm>
#include <numeric>

namespace pn::precision {
namespace {

/// A run gives back this many elements whole. In a larger model, it does so only with small values.
constexpr int64_t kMostElementsAtOnce = int64_t{1} << 25, kSmallValue = int64_t{1} << 17;

/// An even spread of the elements, and the least, the greatest and the sum at each position on axis 1. Where one of
/// those is not finite, the spread stands in. Last comes the number of elements in a sum.
std::vector<ValueId> add_summary(Graph& graph, ValueId value) {
  const Sizes shape = graph[value].shape;
  const int64_t step = counting_step(shape.count().typical());
  const ValueId flat = graph.add(op::Reshape{{shape.count()}}, {value});
  std::vector results{graph.add(op::Slice{{0}, {step}, {ceil_div(shape.count(), step)}}, {flat})};
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (axes.size() > 2) axes.erase(axes.begin() + 1);
  results.push_back(graph.add(op::Reduce{op::Combine::Min, axes}, {value}));
  results.push_back(graph.add(op::Reduce{op::Combine::Max, axes}, {value}));
  if (shape.size() < 3) return results;
  results.push_back(graph.add(op::Reduce{op::Combine::Sum, axes}, {value}));
  results.push_back(graph.add(op::Count{shape[0] * Sizes(shape.begin() + 2, shape.end()).count(), 1, 1}, {}));
  return results;
}

}  // namespace

Taps::Taps(Graph graph, const std::vector<ValueId>& values) : graph_(std::move(graph)), first_outputs_{0} {
  double total = 0;
  for (const ValueId id : values) total += double(graph_[id].count().typical());
  const Uses uses(graph_);
  // Each summary follows its value at once, so that the value's memory is soon free again.
  std::vector<std::pair<NodeId, size_t>> places;
  for (size_t id = 0; id < graph_.nodes.size(); ++id) places.emplace_back(id, id);
  graph_.outputs.clear();
  for (const ValueId id : values) {
    const bool is_whole = total <= kMostElementsAtOnce || graph_[id].count().typical() <= kSmallValue;
    for (const ValueId result : is_whole ? std::vector{id} : add_summary(graph_, id)) {
      graph_.add_output(std::to_string(graph_.outputs.size()), result);
    }
    while (places.size() < graph_.nodes.size()) places.emplace_back(uses.producer(id), places.size());
    first_outputs_.push_back(graph_.outputs.size());
  }
  std::ranges::sort(places);
  std::deque<Node> nodes;
  for (const auto& [after, id] : places) nodes.push_back(std::move(graph_.nodes[id]));
  graph_.nodes = std::move(nodes);
  graph_.tidy();
}

void Taps::add(size_t index, const std::vector<Tensor>& outputs, Statistics& statistics) const {
  const auto own = std::span(outputs).subspan(first_outputs_[index], first_outputs_[index + 1] - first_outputs_[index]);
  if (own.size() == 1) return statistics.add(own[0]);
  for (const Tensor& part : own.first(3)) statistics.widen(part.as<float>());
  statistics.add_spread(own[0].as<float>());
  if (own.size() == 3) return;
  const std::span<const float> sums = own[3].as<float>();
  statistics.add_channel_sums(std::vector<double>(sums.begin(), sums.end()), own[4].real(0));
}

}  // namespace pn::precision
