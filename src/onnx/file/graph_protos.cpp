// Converts graphs and nodes, and inlines each call of a local function with its values renamed.
#include <algorithm>
#include <set>

#include "base/log.h"
#include "onnx/file/protos.h"
#include "onnx/optional_inputs.h"

namespace pn::importer {
namespace {

using Opsets = std::map<std::string, int64_t>;

std::string plain_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <class Proto>
Opsets opsets_of(const Proto& proto, Opsets opsets = {}) {
  for (const auto& opset : proto.opset_import()) opsets[plain_domain(opset.domain())] = opset.version();
  return opsets;
}

std::string qualified(const std::string& domain, const std::string& name) {
  return plain_domain(domain).empty() ? name : domain + "::" + name;
}

// Overloads and default attributes are missing from schemas before ONNX 1.16, which distributions still ship.
template <class Proto>
std::string overload_of(const Proto& proto) {
  if constexpr (requires { proto.overload(); }) return ":" + proto.overload();
  return "";
}

template <class Function>
std::vector<const onnx::AttributeProto*> default_attributes(const Function& function) {
  if constexpr (requires { function.overload(); }) {
    return {function.attribute_proto().pointer_begin(), function.attribute_proto().pointer_end()};
  }
  if (!function.unknown_fields().empty()) {
    fail(
        "The function '{}' needs a newer ONNX schema than this build has. Run `pip install onnx` and build Pacenote "
        "again, or inline the model's functions with onnx.inliner.",
        function.name());
  }
  return {};
}

Declaration declaration_of(const onnx::ValueInfoProto& info, bool strict) {
  if (strict && info.has_type() && !info.type().has_tensor_type()) {
    fail("The input or output '{}' is a sequence or a map, or an optional output. Export plain tensors.", info.name());
  }
  const onnx::TypeProto::Tensor& tensor = info.type().tensor_type();
  Declaration declaration{.name = info.name(), .has_rank = tensor.has_shape()};
  if (tensor.elem_type() != onnx::TensorProto::UNDEFINED) declaration.type = element_type(tensor.elem_type());
  if (tensor.shape().dim_size() > kMaxRank) fail("'{}' has more than {} dimensions, the limit.", info.name(), kMaxRank);
  for (const auto& dim : tensor.shape().dim()) {
    declaration.dimensions.push_back(
        {dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1, dim.dim_param()});
  }
  return declaration;
}

/// The model itself, or one call of a function.
struct Frame {
  Opsets opsets;
  std::string prefix;                            // Of the function's own values and nodes.
  std::map<std::string, std::string> arguments;  // The caller's names for the function's inputs.
  std::map<std::string, Attribute> attributes;

  [[nodiscard]] std::string rename(const std::string& name) const {
    const auto argument = arguments.find(name);
    return argument != arguments.end() ? argument->second : name.empty() ? name : prefix + name;
  }
};

class GraphConverter {
 public:
  GraphConverter(const onnx::ModelProto& model, ExternalData& external) : tensors_(external) {
    for (const auto& function : model.functions()) {
      functions_[qualified(function.domain(), function.name()) + overload_of(function)] = &function;
    }
  }

  GraphDef convert(const onnx::GraphProto& proto, const Frame& frame, int depth) {
    GraphDef graph;
    for (const auto& tensor : proto.initializer()) {
      if (is_four_bit(tensor)) widened_.insert(frame.rename(tensor.name()));
      graph.initializers.emplace_back(frame.rename(tensor.name()),
                                      is_four_bit(tensor) ? tensors_.read_widened(tensor) : tensors_.read(tensor));
    }
    for (const auto& sparse : proto.sparse_initializer()) {
      graph.initializers.emplace_back(frame.rename(sparse.values().name()), tensors_.read(sparse));
    }
    std::set<std::string_view> initialized;
    for (const auto& initializer : graph.initializers) initialized.insert(initializer.first);
    for (const auto& input : proto.input()) {
      if (std::string name = frame.rename(input.name()); !initialized.contains(name)) graph.inputs.push_back(name);
    }
    for (const auto& output : proto.output()) {
      graph.outputs.push_back(frame.rename(output.name()));
      graph.declared_outputs.push_back(declaration_of(output, depth == 0));
    }
    for (const auto& node : proto.node()) append(node, frame, depth, graph.nodes);
    return graph;
  }

 private:
  static void check_limits(int depth, int64_t nodes) {
    if (depth >= kMaxNesting) {
      fail("The model nests subgraphs or functions more than {} deep, or a function calls itself.", kMaxNesting);
    }
    if (nodes > kMaxNodes) fail("The model has more than {} nodes, which is the limit.", kMaxNodes);
  }

  /// Counted ahead, so that functions which double at each level are refused before they fill memory.
  int64_t inlined_size(const onnx::FunctionProto& function, int depth) {
    if (const auto known = inlined_sizes_.find(&function); known != inlined_sizes_.end()) return known->second;
    int64_t size = 0;
    for (const auto& node : function.node()) {
      check_limits(depth, ++size);
      const auto called = functions_.find(qualified(node.domain(), node.op_type()) + overload_of(node));
      if (called != functions_.end()) size += inlined_size(*called->second, depth + 1);
    }
    return inlined_sizes_[&function] = size;
  }

  void append(const onnx::NodeProto& proto, const Frame& frame, int depth, std::vector<NodeDef>& nodes) {
    check_limits(depth, ++node_count_);
    NodeDef node{.type = qualified(proto.domain(), proto.op_type())};
    node.name =
        frame.prefix + (proto.name().empty() ? fmt::format("{}_{}", proto.op_type(), node_count_ - 1) : proto.name());
    for (const std::string& name : proto.input()) node.inputs.push_back(frame.rename(name));
    for (const std::string& name : proto.output()) node.outputs.push_back(frame.rename(name));
    for (const auto& attribute : proto.attribute()) {
      if (attribute.ref_attr_name().empty()) {
        node.attributes.push_back(convert(attribute, frame, depth));
      } else if (const auto bound = frame.attributes.find(attribute.ref_attr_name()); bound != frame.attributes.end()) {
        node_count_ += weight_of(bound->second);
        node.attributes.emplace_back(bound->second).name = attribute.name();
      }
    }
    if (const auto function = functions_.find(node.type + overload_of(proto)); function != functions_.end()) {
      check_limits(depth, node_count_ + inlined_size(*function->second, depth + 1));
      return inline_call(*function->second, node, frame, depth + 1, nodes);
    }
    const auto opset = frame.opsets.find(plain_domain(proto.domain()));
    if (opset == frame.opsets.end() && plain_domain(proto.domain()).empty()) {
      fail("The model names no opset: the file is truncated or was not written completely. Copy or export it again.");
    }
    node.opset = opset == frame.opsets.end() ? 1 : opset->second;
    note_widened_inputs(node);
    nodes.push_back(std::move(node));
  }

  /// Only an operator that turns 4-bit numbers into others gives the same for bytes.
  void note_widened_inputs(NodeDef& node) const {
    if (std::ranges::none_of(node.inputs, [&](const std::string& name) { return widened_.contains(name); })) return;
    if (node.type != "Cast" && !node.type.ends_with("DequantizeLinear") &&
        !node.type.ends_with("GatherBlockQuantized")) {
      fail("The {} reads a 4-bit tensor, which is not supported: only weights that are dequantised may have 4 bits.",
           node.label());
    }
    node.attributes.push_back({.name = kWidenedInputs});
  }

  void inline_call(const onnx::FunctionProto& function, const NodeDef& call, const Frame& caller, int depth,
                   std::vector<NodeDef>& nodes) {
    Frame frame{.opsets = opsets_of(function, caller.opsets),
                .prefix = fmt::format("{}#{}/", function.name(), node_count_)};
    for (int i = 0; i < function.input_size(); ++i) {
      frame.arguments[function.input(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : "";
    }
    for (const auto* fallback : default_attributes(function)) {
      frame.attributes[fallback->name()] = convert(*fallback, frame, depth);
    }
    for (const Attribute& attribute : call.attributes) frame.attributes[attribute.name] = attribute;
    for (const auto& node : function.node()) append(node, frame, depth, nodes);
    for (int i = 0; i < function.output_size() && i < std::ssize(call.outputs); ++i) {
      nodes.push_back({call.name, "Identity", kNewestOpset, {frame.rename(function.output(i))}, {call.outputs[i]}});
    }
  }

  Attribute convert(const onnx::AttributeProto& proto, const Frame& frame, int depth) {
    Attribute attribute{.name = proto.name(),
                        .integers = {proto.ints().begin(), proto.ints().end()},
                        .reals = {proto.floats().begin(), proto.floats().end()},
                        .texts = {proto.strings().begin(), proto.strings().end()}};
    // Writers that follow proto3 leave a zero out.
    if (proto.has_i() || proto.type() == onnx::AttributeProto::INT) attribute.integers = {proto.i()};
    if (proto.has_f() || proto.type() == onnx::AttributeProto::FLOAT) attribute.reals = {proto.f()};
    if (proto.has_s() || proto.type() == onnx::AttributeProto::STRING) attribute.texts = {proto.s()};
    if (proto.has_t()) attribute.tensors = {tensors_.read(proto.t())};
    if (proto.has_sparse_tensor()) attribute.tensors = {tensors_.read(proto.sparse_tensor())};
    if (proto.has_g()) attribute.graphs.push_back(convert(proto.g(), frame, depth + 1));
    return attribute;
  }

  /// The nodes that a copy of the attribute adds to the model.
  static int64_t weight_of(const Attribute& attribute) {
    int64_t count = 0;
    for (const GraphDef& graph : attribute.graphs) {
      for (const NodeDef& node : graph.nodes) {
        ++count;
        for (const Attribute& inner : node.attributes) count += weight_of(inner);
      }
    }
    return count;
  }

  TensorReader tensors_;
  std::set<std::string> widened_;
  std::map<std::string, const onnx::FunctionProto*> functions_;
  std::map<const onnx::FunctionProto*, int64_t> inlined_sizes_;
  int64_t node_count_ = 0;
};

}  // namespace

ModelDef convert_model(onnx::ModelProto& proto, ExternalData& external) {
  const Frame frame{.opsets = opsets_of(proto)};
  if (const auto opset = frame.opsets.find(""); opset != frame.opsets.end() && opset->second > kNewestOpset) {
    log::warning("The model has opset {}; its operators are read as opset {} defines them.", opset->second,
                 kNewestOpset);
  }
  ModelDef model{.graph = GraphConverter(proto, external).convert(proto.graph(), frame, 0)};
  const std::set<std::string> fed(model.graph.inputs.begin(), model.graph.inputs.end());
  std::set<std::string> initialized;
  for (onnx::ValueInfoProto input : proto.graph().input()) {
    if (!fed.contains(input.name())) {
      initialized.insert(input.name());
      continue;
    }
    const bool is_optional = input.type().has_optional_type();
    if (is_optional) *input.mutable_type() = onnx::TypeProto(input.type().optional_type().elem_type());
    const Declaration declared = declaration_of(input, true);
    if (input.type().tensor_type().elem_type() == onnx::TensorProto::UNDEFINED) {
      fail("The model is not valid: its input '{}' has no element type. Export the model again.", input.name());
    }
    try {
      element_count(declared.shape(1));
    } catch (const Error& error) {
      fail("The input '{}' has dimensions that overflow. {}", input.name(), error.what());
    }
    is_optional ? add_optional_tensor(model, declared) : model.inputs.push_back(declared);
  }
  constexpr int64_t kFirstVersionWithDefaults = 4;  // Earlier files had to list every weight as an input.
  if (proto.ir_version() >= kFirstVersionWithDefaults) add_inputs_with_defaults(model, initialized);
  add_random_seed(model);
  model.outputs = model.graph.declared_outputs;
  if (model.outputs.empty()) fail("The model has no outputs, so there is nothing to compute. Export it again.");
  return model;
}

}  // namespace pn::importer
