// Plans the model that a dynamic engine of format 1 holds, for shapes that it has no plan for.
#pragma once

#include "engine/pipeline.h"
#include "onnx/import.h"

namespace pn::engine::format1 {

/// Not thread-safe.
class Specializer {
 public:
  /// Whether the engine holds its model.
  static bool is_embedded(const Engine& engine);
  /// Whether it holds general kernels too, which take any shape and need no compiler.
  static bool has_general_code(const Engine& engine);

  /// `engine` must outlive it.
  Specializer(const Engine& engine, int device);

  struct Result {
    Variant variant;
    std::string backend;
  };
  /// With the general kernels if they can run the model, else with new ones, else for the CPU.
  Result compile(const InputShapes& shapes);

 private:
  const Engine& engine_;
  BackendOptions target_;
  importer::Model model_;
  std::unique_ptr<Backend> general_, compiling_;
  std::optional<precision::Calibration> calibration_;
};

}  // namespace pn::engine::format1
