// Compiles an engine's model for shapes other than the one that it was tuned for.
#pragma once

#include "engine/pipeline.h"
#include "precision/calibration.h"

namespace pn::engine {

/// Not thread-safe.
class Specializer {
 public:
  /// Stores in `engine` all that the constructor needs. `calibration` may be null. Without `general_code`
  /// (see Backend), each new shape gets machine code of its own.
  static void embed(Engine& engine, const importer::Model& model, const precision::Calibration* calibration,
                    std::string general_code);
  /// Whether the engine can compile shapes that it holds no plan for.
  static bool is_embedded(const Engine& engine);
  /// Whether it does so with the general code that it holds.
  static bool has_general_code(const Engine& engine);

  Specializer(const Engine& engine, int device);

  Variant compile(const InputShapes& shapes);

 private:
  importer::Model model_;
  std::unique_ptr<Backend> backend_;
  std::optional<precision::Calibration> calibration_;
  precision::Mode mode_;
  Route route_;
};

/// The part of a tuned route that holds at any shape: its model-wide knobs, and each layer's fusions and precision.
/// A back end's choices for one layer, such as its tile, are for one shape only.
Route shape_independent(const Route& route);

}  // namespace pn::engine
