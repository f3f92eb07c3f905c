// The model is stripped of all that the importer might refuse early, so that it goes on to see every operator.
#include "onnx/outline.h"

#include <climits>
#include <fstream>
#include <set>

#include "onnx/file/model_file.h"
#include "onnx/file/protos.h"

namespace pn::importer {
namespace {

OutlinedValue outline_value(const onnx::ValueInfoProto& info) {
  OutlinedValue value;
  const onnx::TypeProto::Tensor& tensor = info.type().tensor_type();
  value.declaration.name = info.name();
  value.declaration.has_rank = tensor.has_shape();
  for (const auto& dim : tensor.shape().dim()) {
    value.declaration.dimensions.push_back({dim.has_dim_value() ? dim.dim_value() : -1, dim.dim_param()});
  }
  if (info.has_type() && !info.type().has_tensor_type()) {
    value.type = info.type().has_sequence_type() ? "sequence"
                 : info.type().has_map_type()    ? "map"
                                                 : "optional or sparse";
    value.is_supported = false;
  } else if (tensor.elem_type() != onnx::TensorProto::UNDEFINED) {
    try {
      value.type = name_of(element_type(tensor.elem_type()));
    } catch (const Error&) {
      value.type = onnx::TensorProto::DataType_Name(tensor.elem_type());
      for (char& letter : value.type) letter = static_cast<char>(std::tolower(letter));
      value.is_supported = false;
    }
  }
  return value;
}

void strip_contents(onnx::GraphProto& graph);

void strip_contents(onnx::NodeProto& node) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    attribute.clear_t();
    attribute.clear_sparse_tensor();
    if (attribute.has_g()) strip_contents(*attribute.mutable_g());
  }
}

void strip_contents(onnx::GraphProto& graph) {
  for (onnx::TensorProto& weight : *graph.mutable_initializer()) {
    const std::string name = weight.name();
    weight.Clear();
    weight.set_name(name);
    weight.set_data_type(onnx::TensorProto::FLOAT);
    weight.add_float_data(0);
  }
  for (auto* values : {graph.mutable_input(), graph.mutable_output()}) {
    for (auto& value : *values) value.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) strip_contents(node);
}

}  // namespace

Outline outline_model(const std::filesystem::path& path) {
  onnx::ModelProto proto;
  std::ifstream file(path, std::ios::binary);
  std::error_code not_regular;
  if (std::filesystem::file_size(path, not_regular) > INT_MAX || !proto.ParseFromIstream(&file) || !proto.has_graph()) {
    read_model_file(path);  // It knows what to say of each kind of bad file.
    fail("The file '{}' cannot be inspected. Give a regular file that was exported as ONNX.", path.string());
  }
  Outline outline;
  std::set<std::string> weights;
  for (const auto& weight : proto.graph().initializer()) weights.insert(weight.name());
  for (const auto& input : proto.graph().input()) {
    if (!weights.contains(input.name()) && !input.type().has_optional_type())
      outline.inputs.push_back(outline_value(input));
  }
  for (const auto& output : proto.graph().output()) outline.outputs.push_back(outline_value(output));
  for (const auto& opset : proto.opset_import()) {
    outline.opsets[opset.domain().empty() ? "ai.onnx" : opset.domain()] = opset.version();
  }
  strip_contents(*proto.mutable_graph());
  for (auto& function : *proto.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node()) strip_contents(node);
  }
  ModelDef model = parse_model_file(proto.SerializeAsString(), {}).definition;
  arrange(model);
  outline.node_count = model.graph.nodes.size();
  outline.unsupported = unsupported_operators(model.graph);
  return outline;
}

}  // namespace pn::importer
