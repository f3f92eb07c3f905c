#include <algorithm>
#include <unordered_map>

#include "onnx/definition.h"
#include "reference/evaluate.h"

namespace pn::importer {

void settle_weights(GraphDef& graph) {
  std::unordered_map<std::string_view, int64_t> reads;
  for (const std::string& name : graph.outputs) ++reads[name];
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& name : node.reads)
      reads[name] += std::max<int64_t>(std::ranges::count(node.inputs, name), 1);
  }
  std::erase_if(graph.initializers, [&](const auto& initializer) { return !reads.contains(initializer.first); });
  std::unordered_map<std::string_view, Tensor*> private_matrices;
  for (auto& [name, tensor] : graph.initializers) {
    if (reads[name] == 1 && tensor.shape().size() == 2) private_matrices[name] = &tensor;
  }

  for (NodeDef& node : graph.nodes) {
    const bool is_gemm = node.type == "Gemm";
    if ((!is_gemm && node.type != "Transpose") || node.inputs.size() <= size_t{is_gemm}) continue;
    const auto matrix = private_matrices.find(node.inputs[is_gemm ? 1 : 0]);
    const auto swap = std::ranges::find(node.attributes, is_gemm ? "transB" : "perm", &Attribute::name);
    if (matrix == private_matrices.end() || swap == node.attributes.end()) continue;
    if (swap->integers != (is_gemm ? Shape{1} : Shape{1, 0})) continue;
    *matrix->second = reference::evaluate(op::Transpose{{1, 0}}, {*matrix->second})[0];
    swap->integers = is_gemm ? Shape{0} : Shape{0, 1};
  }
}

}  // namespace pn::importer
