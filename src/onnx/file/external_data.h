// Weights that a model keeps in files beside it.
#pragma once

#include <filesystem>
#include <functional>
#include <map>

#include "base/hash.h"
#include "graph/tensor.h"

namespace pn::importer {

/// Checks each reference as it comes and reads the bytes last, so that a bad model is refused without reading them.
class ExternalData {
 public:
  /// With an empty folder, every reference is refused.
  explicit ExternalData(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// `entries` are the tensor's external_data. The result holds zeros until read().
  Tensor reserve(const std::string& name, DType type, const Shape& shape,
                 const std::map<std::string, std::string>& entries);
  /// Runs once read() has filled the tensors.
  void after_reading(std::function<void()> step) { later_steps_.push_back(std::move(step)); }
  void read(Hasher& hasher);

 private:
  struct Part {
    std::filesystem::path file;
    int64_t offset;
    Tensor target;
  };

  [[nodiscard]] std::filesystem::path locate(const std::string& name, const std::string& location) const;

  std::filesystem::path folder_;
  std::vector<Part> parts_;
  std::vector<std::function<void()>> later_steps_;
};

}  // namespace pn::importer
