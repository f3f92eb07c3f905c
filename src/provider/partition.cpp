#include "provider/partition.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/log.h"
#include "onnx/unsupported.h"

namespace pn::provider {
namespace {

std::vector<Ort::ConstValueInfo> values_read(const Ort::ConstNode& node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(values));
  std::erase_if(values, [](const Ort::ConstValueInfo& value) { return value == nullptr; });
  return values;
}

bool can_hold(const Ort::ConstValueInfo& value) {
  if (value == nullptr) return true;
  const OrtTypeInfo* known = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &known)).IsOK() || known == nullptr) return false;
  const Ort::ConstTypeInfo type(known);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return false;
  const ONNXTensorElementDataType element = type.GetTensorTypeAndShapeInfo().GetElementType();
  const bool is_packed =
      element == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4 || element == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4;
  return data_type(element) || (is_packed && value.IsConstantInitializer());
}

bool is_supported(const Ort::ConstNode& node) {
  const std::string domain = node.GetDomain();
  importer::GraphDef outline;
  importer::NodeDef& named = outline.nodes.emplace_back();
  named.type = (domain.empty() || domain == "ai.onnx" ? "" : domain + "::") + node.GetOperatorType();
  named.opset = node.GetSinceVersion();
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes())
    named.attributes.emplace_back().name = attribute.GetName();
  const auto is_whole = [](const Ort::AttrNameSubgraph& body) {
    return std::ranges::all_of(body.sub_graph.GetNodes(), is_supported);
  };
  return importer::unsupported_operators(outline).empty() && std::ranges::all_of(values_read(node), can_hold) &&
         std::ranges::all_of(node.GetOutputs(), can_hold) && std::ranges::all_of(node.GetSubgraphs(), is_whole);
}

/// Without such a node, a part of a model gains too little to pay for its engine.
bool multiplies(const Ort::ConstNode& node) {
  const std::string type = node.GetOperatorType();
  const auto is_named = [&](const char* word) { return type.find(word) != std::string::npos; };
  return std::ranges::any_of(std::array{"Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN"},
                             is_named) ||
         !node.GetSubgraphs().empty();
}

}  // namespace

std::vector<Nodes> partition(const Ort::ConstGraph& graph) {
  // Our stages are even, and the other providers' odd. A node is in the first that follows all of its inputs.
  std::unordered_map<std::string, size_t> stage_of;
  std::vector<Nodes> groups;
  std::set<std::string> left;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    size_t stage = 0;
    for (const Ort::ConstValueInfo& value : values_read(node)) stage = std::max(stage, stage_of[value.GetName()]);
    const char* owner = nullptr;
    Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &owner));
    const bool is_ours = (owner == nullptr || *owner == '\0') && is_supported(node);
    if (is_ours != (stage % 2 == 0)) ++stage;
    for (const Ort::ConstValueInfo& value : node.GetOutputs()) {
      if (value != nullptr) stage_of[value.GetName()] = stage;
    }
    if (is_ours) {
      groups.resize(std::max(groups.size(), stage / 2 + 1));
      groups[stage / 2].push_back(node);
    } else {
      left.insert(node.GetOperatorType());
    }
  }
  if (left.empty()) return groups;
  log::verbose("ONNX Runtime's other providers keep {}.", fmt::join(left, ", "));
  std::erase_if(groups, [](const Nodes& group) { return std::ranges::none_of(group, multiplies); });
  return groups;
}

}  // namespace pn::provider
