// Any bytes either import and lower to a valid graph, or throw Error. Small graphs are also evaluated.
#include <algorithm>

#include "base/log.h"
#include "onnx/import.h"
#include "reference/evaluate.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace pn;
  log::set_level(log::Level::Off);
  try {
    const Graph graph = importer::Model::parse({data, size}).lower();
    try {
      graph.validate();
    } catch (const Error& error) {
      PN_BUG("the importer made an invalid graph: {}", error.what());
    }
    if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.as<op::Loop>(); }))
      return 0;  // It may not end.
    if (std::ranges::any_of(graph.values, [](const Value& value) { return value.count().high() > 4096; })) return 0;
    std::vector<Tensor> inputs;
    for (const Port& port : graph.input_ports()) inputs.push_back(Tensor::filled(port.type, port.shape, 1));
    reference::evaluate(graph, inputs);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
