#include "cuda/tactics/map_run.h"

#include <algorithm>
#include <set>

namespace pn::cuda {
namespace {

constexpr size_t kMostOperands = 96;  // A kernel's arguments are limited.

void collect_operands(const Context& context, ValueId value, std::set<ValueId>& operands) {
  const Node* lazy = context.units.lazy(value);
  if (lazy == nullptr) return void(operands.insert(value));
  for (const ValueId input : lazy->inputs) collect_operands(context, input, operands);
}

/// Whether `node` is a Map that takes what the units from `first` on computed only element by element.
bool follows_in_step(const Context& context, const Node& node, int64_t first) {
  const Graph& graph = context.graph;
  const auto suits = [&](ValueId input) {
    if (context.units.ready_after(input) < first) return true;
    const Node* lazy = context.units.lazy(input);
    return lazy != nullptr ? follows_in_step(context, *lazy, first) : !graph[input].quantization;
  };
  return node.as<op::Map>() && graph[node.outputs[0]].shape == graph[context.units.all()[first].result].shape &&
         std::ranges::all_of(node.inputs, suits);
}

}  // namespace

MapRun MapRun::longest(const Context& context, int64_t position, int64_t most_units) {
  const std::span<const Unit> rest = std::span(context.units.all()).subspan(position);
  std::set<ValueId> operands;
  int64_t count = 1;
  for (; count < std::min(most_units, std::ssize(rest)); ++count) {
    const Node& next = *rest[count].anchor;
    if (!follows_in_step(context, next, position)) break;
    for (const ValueId input : next.inputs) collect_operands(context, input, operands);
    if (operands.size() > kMostOperands) break;
  }
  return {rest.first(count)};
}

bool MapRun::is_stored(const Context& context, const Unit& unit) const {
  return &unit == &units.back() ||
         context.units.last_reader(unit.result) > context.units.ready_after(units.back().result);
}

void MapRun::allocate(Lowering& lowering, const Shape& order) const {
  for (const Unit& unit : units) {
    if (!is_stored(lowering.context(), unit)) continue;
    if (unit.anchor->as<op::Map>() && lowering.context().units.feeds_window(unit.result)) {
      lowering.allocate_image(unit.result);
    } else {
      lowering.allocate(unit.result, order);
    }
  }
}

void MapRun::write(KernelWriter& writer, const Context& context, const Lanes& lanes, Scalars results) const {
  // All loads come before the first store, which they could not pass.
  std::vector<Scalars> all{std::move(results)};
  for (size_t i = 1; i < units.size(); ++i) {
    writer.hold(units[i - 1].result, [known = all.back()](const Lanes& /*the same*/) { return known; });
    all.push_back(writer.compute(*units[i].anchor, lanes));
  }
  writer.drop_held();
  for (size_t i = 0; i < units.size(); ++i) {
    if (is_stored(context, units[i])) writer.write(units[i].result, lanes, all[i]);
  }
}

}  // namespace pn::cuda
