// From the bytes of an ONNX file to a ModelDef. Only this folder sees protobuf.
#pragma once

#include <filesystem>
#include <map>

#include "onnx/definition.h"

namespace pn::importer {

struct ModelFile {
  ModelDef definition;  // Not yet arranged.
  std::map<std::string, std::string> metadata;
  std::string hash;
};

ModelFile read_model_file(const std::filesystem::path& path);
ModelFile parse_model_file(std::string_view bytes, const std::filesystem::path& folder);

/// If a file that starts with `head` is of a kind often mistaken for a model, says what it is and what to do.
/// The sentence continues "The file ". Otherwise empty.
std::string_view identify_other_file(std::string_view head);

}  // namespace pn::importer
