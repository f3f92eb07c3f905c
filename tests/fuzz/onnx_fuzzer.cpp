// Any bytes either import and lower to a valid graph, or throw Error. Small graphs are also evaluated.
#include <algorithm>

#include "base/log.h"
#include "onnx/import.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace pn;
  log::set_level(log::Level::Off);
  try {
    const importer::Lowered lowered = importer::Model::parse({data, size}).lower();
    try {
      lowered.graph.validate();
    } catch (const Error& error) {
      PN_BUG("the importer made an invalid graph: {}", error.what());
    }
    if (std::ranges::any_of(lowered.graph.values, [](const Value& value) { return value.count() > 4096; })) return 0;
    std::vector<Tensor> inputs;
    for (const Port& port : lowered.graph.input_ports()) inputs.push_back(Tensor::filled(port.type, port.shape, 1));
    importer::evaluate(lowered, inputs);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
