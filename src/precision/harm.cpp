#include "precision/harm.h"

#include <algorithm>

#include "precision/weights.h"

namespace pn::precision {
namespace {

/// The results of the layers that reach an output without passing another layer.
std::vector<ValueId> last_results(const Graph& graph) {
  std::vector<bool> in_tail(graph.values.size());
  for (const Terminal& output : graph.outputs) in_tail[output.value] = true;
  std::vector<ValueId> results;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return in_tail[id]; })) continue;
    if (!is_layer(*node)) {
      for (const ValueId input : node->inputs) in_tail[input] = true;
    } else if (graph[node->outputs[0]].type == DType::F32) {
      results.push_back(node->outputs[0]);
    }
  }
  return results;
}

/// An FP32 copy of the value that holds only what `grid` can.
ValueId add_rounding(Graph& graph, ValueId value, const Grid& grid) {
  Expr expr;
  const int32_t x = expr.input(0, DType::F32);
  if (is_eight_bit(grid.type)) {
    const int32_t scale = expr.constant(grid.scale, DType::F32);
    const int32_t zero = expr.constant(grid.zero_point, grid.type);
    expr.apply(Fn::Dequantize, expr.apply(Fn::Quantize, x, scale, zero), scale, zero);
  } else {
    expr.cast(expr.cast(x, grid.type), DType::F32);
  }
  return graph.add(op::Map{std::move(expr)}, {value});
}

void round_factors(Graph& graph, Node& layer, DType type) {
  for (size_t i = 0; i < factor_count(layer); ++i) {
    const std::optional<Tensor>& weights = graph[layer.inputs[i]].constant;
    layer.inputs[i] = weights ? graph.add_constant(narrowed(*weights, type).converted(DType::F32))
                              : add_rounding(graph, layer.inputs[i], {type});
  }
}

}  // namespace

std::vector<double> measure_harm(const Graph& graph, const std::vector<NodeId>& layers, DType type, bool zero_points,
                                 const Measurements& measured, Calibration& calibration) {
  const std::vector<ValueId> probes = last_results(graph);
  if (probes.empty()) return std::vector<double>(layers.size());
  // Always the default calibrator, so that one measurement serves every route.
  const EightBitSettings settings{.zero_points = zero_points};
  const DType storage = settings.input_type(type);
  std::vector<Calibration::Trial> trials;
  trials.reserve(layers.size());
  for (const NodeId id : layers) {
    trials.push_back({fmt::format("{} {}", name_of(storage), graph[graph.nodes[id].outputs[0]].name), id});
  }
  return calibration.harm(graph, probes, trials, [&](Graph& damaged, Node& layer) {
    if (!is_eight_bit(type)) return round_factors(damaged, layer, type);
    const Statistics& input = *measured[layer.inputs[0]];
    quantize_weights(damaged, layer, type, &input, true);
    const Grid grid = grid_over(calibrated_range(input, settings.calibrator, storage), storage);
    layer.inputs[0] = add_rounding(damaged, layer.inputs[0], grid);
  });
}

}  // namespace pn::precision
