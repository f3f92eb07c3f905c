// One lowering of a model, and what it found out about the sizes even if it failed.
#pragma once

#include "onnx/import.h"

namespace pn::importer {

class Attempt {
 public:
  Attempt(const Model& model, const std::vector<Sizes>& input_shapes);

  /// Those that mention only the inputs' symbols, in the order of the nodes that need them.
  [[nodiscard]] const std::vector<Condition>& conditions() const { return conditions_; }
  /// If it failed for want of a number: the open size that a node met instead. Else 0.
  [[nodiscard]] const Size& unfixed() const { return unfixed_; }
  /// Throws the Error of a failed attempt. The typical values of measured sizes satisfy the conditions.
  Graph graph() &&;

 private:
  void lower(const Model& model, const std::vector<Sizes>& input_shapes);

  std::optional<Graph> graph_;
  int32_t input_symbols_ = 0;
  std::vector<Condition> conditions_;
  Size unfixed_;
  std::string error_;
};

}  // namespace pn::importer
