#include "provider/model_file.h"

#define ORT_EP_UTILS_ORT_GRAPH_TO_PROTO_IMPL
#include <core/providers/utils/ort_graph_to_proto.h>

#include <set>

#include "base/hash.h"
#include "on_demand/engine_folder.h"

namespace pn::provider {
namespace {

constexpr size_t kMostInlineBytes = 1024;
constexpr const char* kWeightsFile = "weights";

/// The weights are only pointed at, so that finding a model in the cache copies none of them.
struct Converted {
  onnx::ModelProto model;
  std::vector<std::string_view> weights;
  int64_t weight_bytes = 0;
};

Converted convert_graph(const Ort::ConstGraph& graph) {
  Converted converted;
  const auto place = [&](const OrtValueInfo*, const void* data, size_t size, bool& is_external, std::string& location,
                         int64_t& offset) {
    is_external = size > kMostInlineBytes;
    if (is_external) {
      location = kWeightsFile;
      offset = converted.weight_bytes;
      converted.weights.emplace_back(static_cast<const char*>(data), size);
      converted.weight_bytes += static_cast<int64_t>(size);
    }
    return Ort::Status(nullptr);
  };
  const OrtGraph* raw = graph;
  if (const Ort::Status status = OrtEpUtils::OrtGraphToProto(*raw, converted.model, place); !status.IsOK()) {
    throw on_demand::CannotBuild(status.GetErrorMessage());
  }
  return converted;
}

template <class Named, class Condition>
void remove_where(google::protobuf::RepeatedPtrField<Named>& list, const Condition& condition) {
  list.erase(std::remove_if(list.begin(), list.end(), [&](const Named& item) { return condition(item.name()); }),
             list.end());
}

/// ONNX Runtime keeps attributes and opsets in hash tables, and names a fused graph anew in each session.
void make_repeatable(onnx::GraphProto& graph) {
  graph.clear_name();
  graph.clear_value_info();
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    auto& attributes = *node.mutable_attribute();
    std::sort(attributes.pointer_begin(), attributes.pointer_end(),
              [](const auto* one, const auto* other) { return one->name() < other->name(); });
    for (onnx::AttributeProto& attribute : attributes) {
      if (attribute.has_g()) make_repeatable(*attribute.mutable_g());
    }
  }
}

void make_repeatable(onnx::ModelProto& model) {
  auto& opsets = *model.mutable_opset_import();
  std::sort(opsets.pointer_begin(), opsets.pointer_end(),
            [](const auto* one, const auto* other) { return one->domain() < other->domain(); });
  make_repeatable(*model.mutable_graph());
}

}  // namespace

fs::path cached_model_file(const Ort::ConstGraph& graph, const Ort::ConstNode& fused) {
  auto [model, weights, weight_bytes] = convert_graph(graph);
  // An initializer that the caller may override is an input, not a constant.
  std::set<std::string> fed;
  for (const Ort::ConstValueInfo& input : fused.GetInputs()) fed.insert(input.GetName());
  remove_where(*model.mutable_graph()->mutable_initializer(), [&](const auto& name) { return fed.contains(name); });
  remove_where(*model.mutable_graph()->mutable_input(), [&](const auto& name) { return !fed.contains(name); });
  make_repeatable(model);

  const std::string bytes = model.SerializeAsString();
  Hasher content;
  for (const std::string_view weight : weights) content.add(weight);
  const fs::path folder = on_demand::engine_folder(content.add(bytes).finish());
  fs::path file = folder / "model.onnx";
  if (!fs::exists(file) || !fs::exists(folder / kWeightsFile)) {
    std::string joined;
    joined.reserve(weight_bytes);
    for (const std::string_view weight : weights) joined += weight;
    write_file(folder / kWeightsFile, joined);
    write_file(file, bytes);
  }
  return file;
}

}  // namespace pn::provider
