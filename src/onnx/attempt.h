// One lowering of a model, and what it found out about the sizes even if it failed.
#pragma once

#include "onnx/import.h"

namespace pn::importer {

/// Throws Error if the shape contradicts the declaration.
void check_input_shape(const Declaration& declared, const Sizes& shape);

class Attempt {
 public:
  Attempt(const Model& model, const std::vector<Sizes>& input_shapes);

  /// Those that mention only the inputs' symbols, in the order of the nodes that need them.
  [[nodiscard]] const std::vector<Condition>& conditions() const { return conditions_; }
  /// If it failed for want of numbers: the sizes that a node met instead.
  [[nodiscard]] const Sizes& unfixed() const { return unfixed_; }
  /// Throws the Error of a failed attempt. Typical values are moved to meet the conditions on measured sizes.
  Graph graph() &&;

 private:
  void lower(const Model& model, const std::vector<Sizes>& input_shapes);

  std::optional<Graph> graph_;
  int32_t input_symbols_ = 0;
  std::vector<Condition> conditions_;
  Sizes unfixed_;
  std::string error_;
};

}  // namespace pn::importer
