#include "engine/truth.h"

#include <algorithm>

#include "engine/runtime.h"
#include "reference/evaluate.h"

namespace pn::engine {
namespace {

/// About a second of the reference evaluator.
constexpr double kLittleWork = 5e8;
/// What one element of any node costs it, in multiply-adds.
constexpr double kWorkPerElement = 10;

double work_of(const Graph& graph) {
  double work = 0;
  for (const Node& node : graph.nodes) {
    double per_element = kWorkPerElement;
    if (node.as<op::Conv>() || node.as<op::ConvTranspose>()) {
      const Value& weights = graph[node.inputs[1]];
      per_element += static_cast<double>(weights.count()) / std::max<int64_t>(weights.shape[0], 1);
    } else if (node.as<op::MatMul>()) {
      per_element += graph[node.inputs[0]].shape.back();
    } else if (node.as<op::Attention>()) {
      per_element += 2 * graph[node.inputs[1]].shape[2];
    }
    work += per_element * graph[node.outputs[0]].count();
  }
  return work;
}

bool has_cpu_backend() { return std::ranges::count(registered_backends(), "cpu", &BackendEntry::name) > 0; }

/// Null where the reference evaluator should run the graph.
std::shared_ptr<Context> cpu_context(const Graph& graph, size_t runs, const Route& route = {}) {
  if (work_of(graph) * runs <= kLittleWork || !has_cpu_backend()) return nullptr;
  Choices choices(route);
  const InputShapes shapes = shapes_of(graph.input_ports());
  Engine engine{.backend = "cpu", .profiles = {{shapes, shapes, shapes}}};
  engine.variant = {graph.input_ports(), graph.output_ports(), find_backend("cpu").create({})->lower(graph, choices)};
  return std::make_shared<Context>(std::make_shared<Runtime>(std::move(engine)));
}

accuracy::Runner reference_runner(const Graph& graph) {
  return [graph](const std::vector<Tensor>& inputs) { return reference::evaluate(graph, inputs); };
}

}  // namespace

accuracy::Runner exact_runner(const Graph& graph, size_t runs) {
  // Winograd's method rounds more, and spreads a NaN to its neighbours.
  const std::shared_ptr<Context> context = cpu_context(graph, runs, Route::parse("-cpu:tactic=direct"));
  if (!context) return reference_runner(graph);
  return [context](const std::vector<Tensor>& inputs) { return context->run(inputs); };
}

accuracy::Runner lending_runner(const Graph& graph, size_t runs) {
  const std::shared_ptr<Context> context = cpu_context(graph, runs);
  if (!context) return reference_runner(graph);
  return [context](const std::vector<Tensor>& inputs) {
    context->write_inputs(inputs);
    Session& session = context->session();
    session.enqueue(nullptr);
    session.synchronize(nullptr);
    std::vector<Tensor> outputs;
    for (const Port& port : context->variant().outputs) {
      auto* elements = static_cast<std::byte*>(session.output_buffer(outputs.size()));
      outputs.emplace_back(port.type, port.shape, std::shared_ptr<std::byte>(context, elements));
    }
    return outputs;
  };
}

accuracy::Runner exact_runner(const importer::Lowered& model, size_t runs) {
  return [graph = exact_runner(model.graph, runs), tail = model.tail](const std::vector<Tensor>& inputs) {
    return tail ? tail->run(graph(inputs)) : graph(inputs);
  };
}

}  // namespace pn::engine
