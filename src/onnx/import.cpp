#include "onnx/import.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/file/model_file.h"
#include "onnx/lowering/emitter.h"
#include "onnx/lowering/operator.h"
#include "onnx/lowering/scope.h"
#include "reference/evaluate.h"

namespace pn::importer {
namespace {

std::shared_ptr<const ModelDef> checked_definition(ModelDef model) {
  Reader::require(model.inputs.size() == model.graph.inputs.size() &&
                  model.outputs.size() == model.graph.outputs.size());
  arrange(model);
  check_supported(model.graph);
  settle_weights(model.graph);
  return std::make_shared<const ModelDef>(std::move(model));
}

void check_input_shape(const Declaration& declared, const Shape& shape) {
  const auto fits = [](int64_t wanted, int64_t given) { return given >= 0 && (wanted < 0 || wanted == given); };
  if (declared.has_rank && !std::ranges::equal(declared.shape(), shape, fits)) {
    fail("The input '{}' has the shape {} in the model, so it cannot be {}. Only dynamic dimensions can be chosen.",
         declared.name, declared.text(), shape_text(shape));
  }
}

/// Gathers the nodes that must wait for run time, and passes them what they read from the compiled graph.
class TailBuilder {
 public:
  TailBuilder(const Scope& scope, Emitter& emitter) : scope_(scope), emitter_(emitter) {}

  [[nodiscard]] bool empty() const { return reason_.empty(); }
  [[nodiscard]] bool feeds(const NodeDef& node) const {
    return std::ranges::any_of(node.reads, [&](const std::string& name) { return !scope_.find(name); });
  }
  void add(const NodeDef& node, const std::string& why = {}) {
    if (empty()) reason_ = fmt::format("The {} {}.", node.label(), why);
    for (const std::string& name : node.reads) provide(name);
    tail_.graph.nodes.push_back(node);
  }
  HostTail finish(const ModelDef& model) {
    for (const std::string& name : model.graph.outputs) provide(name);
    tail_.graph.outputs = model.graph.outputs;
    tail_.outputs = tail_.graph.declared_outputs = model.outputs;
    return {checked_definition(std::move(tail_)), reason_};
  }

 private:
  void provide(const std::string& name) {
    if (const Val* value = scope_.find(name); value && provided_.insert(name).second) pass(name, *value);
  }
  void pass(const std::string& name, const Val& value) {
    if (value.is_sequence()) {
      NodeDef construct{.name = name, .type = "SequenceConstruct", .opset = kNewestOpset, .outputs = {name}};
      for (const Val& item : value.items()) {
        pass(construct.inputs.emplace_back(fmt::format("{}[{}]", name, construct.inputs.size())), item);
      }
      tail_.graph.nodes.push_back(std::move(construct));
    } else if (value.is_constant()) {
      tail_.graph.initializers.emplace_back(name, value.tensor());
    } else {
      emitter_.add_output(name, value);
      tail_.graph.inputs.push_back(name);
      tail_.inputs.push_back({.name = name, .type = value.type(), .has_rank = false});
    }
  }

  const Scope& scope_;
  Emitter& emitter_;
  ModelDef tail_;
  std::unordered_set<std::string> provided_;
  std::string reason_;
};

}  // namespace

HostTail::HostTail(std::shared_ptr<const ModelDef> definition, std::string reason)
    : definition_(std::move(definition)), reason_(std::move(reason)) {}

std::vector<std::string> HostTail::node_names() const {
  std::vector<std::string> names;
  for (const NodeDef& node : definition_->graph.nodes) names.push_back(fmt::format("{} ({})", node.name, node.type));
  return names;
}

const std::vector<Declaration>& HostTail::outputs() const { return definition_->outputs; }

std::vector<Tensor> HostTail::run(const std::vector<Tensor>& graph_outputs) const {
  const Emitter emitter(Emitter::Purpose::Run);
  std::vector<Tensor> results;
  for (const Val& output : Scope(definition_->graph, {graph_outputs.begin(), graph_outputs.end()}).lower_all()) {
    results.push_back(output.tensor());
  }
  return results;
}

void HostTail::write(Writer& writer) const { writer(*definition_, reason_); }

HostTail HostTail::read(Reader& reader) {
  auto definition = checked_definition(reader.read<ModelDef>());
  return {std::move(definition), reader.read<std::string>()};
}

Model::Model(ModelFile file)
    : definition_(checked_definition(std::move(file.definition))),
      metadata_(std::move(file.metadata)),
      hash_(std::move(file.hash)) {}

Model Model::load(const std::filesystem::path& path) { return Model(read_model_file(path)); }

Model Model::parse(std::string_view bytes, const std::filesystem::path& folder) {
  return Model(parse_model_file(bytes, folder));
}

const std::vector<Declaration>& Model::inputs() const { return definition_->inputs; }

const std::vector<Declaration>& Model::outputs() const { return definition_->outputs; }

Lowered Model::lower(const std::vector<Shape>& input_shapes) const {
  if (input_shapes.size() != inputs().size()) {
    fail("The model has {} inputs, but {} shapes were given.", inputs().size(), input_shapes.size());
  }
  Emitter emitter(Emitter::Purpose::Compile);
  Vals arguments;
  for (size_t i = 0; i < input_shapes.size(); ++i) {
    check_input_shape(inputs()[i], input_shapes[i]);
    const Val input = emitter.add_input(inputs()[i].name, inputs()[i].type, input_shapes[i]);
    arguments.push_back(input.count() > 0 ? input : Tensor(input.type(), input.shape()));
  }
  Scope scope(definition_->graph, arguments);
  TailBuilder tail(scope, emitter);
  for (const NodeDef& node : definition_->graph.nodes) {
    try {
      tail.feeds(node) ? tail.add(node) : scope.lower(node);
    } catch (const NeedsData& need) {
      tail.add(node, need.why);
    }
    scope.release_inputs(node);
  }
  Lowered lowered;
  if (tail.empty()) {
    for (const std::string& name : definition_->graph.outputs) emitter.add_output(name, *scope.find(name));
  } else {
    lowered.tail = tail.finish(*definition_);
  }
  lowered.graph = emitter.finish();
  return lowered;
}

Lowered Model::lower() const {
  std::vector<Shape> shapes;
  for (const Declaration& input : inputs()) shapes.push_back(input.shape(1));
  return lower(shapes);
}

using MetadataList = std::vector<std::pair<std::string, std::string>>;

void Model::write(Writer& writer) const {
  writer(*definition_, MetadataList(metadata_.begin(), metadata_.end()), hash_);
}

Model Model::read(Reader& reader) {
  ModelFile file;
  MetadataList metadata;
  reader(file.definition, metadata, file.hash);
  file.metadata = {metadata.begin(), metadata.end()};
  return Model(std::move(file));
}

std::vector<Tensor> evaluate(const Lowered& lowered, const std::vector<Tensor>& inputs) {
  const std::vector<Tensor> outputs = reference::evaluate(lowered.graph, inputs);
  return lowered.tail ? lowered.tail->run(outputs) : outputs;
}

}  // namespace pn::importer
