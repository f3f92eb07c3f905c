// optimize -> precision -> lower, for one model at one set of shapes. It remembers the first two stages, so a route
// that differs from a recent one only in later decisions repeats only the lowering.
#pragma once

#include <list>

#include "engine/engine.h"
#include "precision/precision.h"

namespace pn::engine {

/// A graph part of the way through a build, with the decisions that led to it.
struct Stage {
  std::shared_ptr<const Graph> graph;
  Choices choices;
  precision::Report report;
};

struct Compiled {
  Variant variant;
  Stage stage;  // The graph that was lowered, and every decision of the build.
};

/// Not thread-safe.
class Pipeline {
 public:
  /// `backend` and any calibration must outlive it.
  Pipeline(importer::Lowered model, Backend& backend, precision::Mode mode, precision::Calibration* calibration);

  [[nodiscard]] const importer::Lowered& model() const { return model_; }
  /// After the passes.
  Stage optimized(const Route& route);
  /// After the choice of precision: ready to lower.
  Stage typed(const Route& route);
  Compiled compile(const Route& route);

  /// A hint that these routes come next.
  void prefetch(const std::vector<Route>& routes);
  Advice advise(const Route& route, double seconds);
  [[nodiscard]] const precision::Options& precision_options() const { return precision_; }

 private:
  importer::Lowered model_;
  Backend& backend_;
  precision::Options precision_;
  std::list<Stage> optimized_, typed_;  // The most recently used first.
};

}  // namespace pn::engine
