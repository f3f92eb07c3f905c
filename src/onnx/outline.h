// What a model needs, found without its weights and whether or not it can be imported.
#pragma once

#include <filesystem>

#include "onnx/unsupported.h"

namespace pn::importer {

struct OutlinedValue {
  Declaration declaration;  // Its type is not set.
  std::string type;         // Such as "fp32", "string" or "sequence".
  bool is_supported = true;
};

struct Outline {
  std::vector<OutlinedValue> inputs, outputs;
  std::map<std::string, int64_t> opsets;  // By domain.
  size_t node_count = 0;
  std::map<std::string, Occurrences> unsupported;
};

/// Throws Error for a file that is no valid model.
Outline outline_model(const std::filesystem::path& path);

}  // namespace pn::importer
