#include "onnx/import.h"

#include <algorithm>

#include "onnx/attempt.h"
#include "onnx/file/model_file.h"
#include "onnx/lowering/emitter.h"
#include "onnx/lowering/operator.h"
#include "onnx/lowering/scope.h"

namespace pn::importer {
namespace {

std::shared_ptr<const ModelDef> checked_definition(ModelDef model) {
  Reader::require(model.inputs.size() + model.optional_inputs.size() == model.graph.inputs.size() &&
                  model.outputs.size() == model.graph.outputs.size());
  arrange(model);
  check_supported(model.graph);
  settle_weights(model.graph);
  return std::make_shared<const ModelDef>(std::move(model));
}

}  // namespace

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
  HostTail tail;
  tail.definition_ = checked_definition(reader.read<ModelDef>());
  reader(tail.reason_);
  return tail;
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

const std::vector<OptionalInput>& Model::optional_inputs() const { return definition_->optional_inputs; }

const std::vector<Declaration>& Model::outputs() const { return definition_->outputs; }

Graph Model::lower(const std::vector<Sizes>& input_shapes) const { return Attempt(*this, input_shapes).graph(); }

Graph Model::lower(const std::vector<Shape>& input_shapes) const {
  return lower(std::vector<Sizes>(input_shapes.begin(), input_shapes.end()));
}

Graph Model::lower() const {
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

}  // namespace pn::importer
