// optimize -> precision -> lower, for one model over one range of shapes. It remembers the first two stages, so a route
// that differs from a recent one only in later decisions repeats only the lowering.
#pragma once

#include <list>
#include <mutex>

#include "flow/flow.h"
#include "runtime/engine.h"

namespace pn::engine {

/// A model part of the way through a build, with the decisions that led to it.
struct Stage {
  std::shared_ptr<const flow::Program> program;
  Choices choices;
  precision::Report report;
};

struct Compiled {
  Variant variant;
  Stage stage;  // What was lowered, and every decision of the build.
};

/// A route that is lowered, while its kernels compile in the background.
struct Begun {
  Signature signature;
  PendingPlan plan;
  Stage stage;

  /// Waits for the kernels. Another thread may use the pipeline meanwhile.
  Compiled finish() &&;
};

/// As thread-safe as its back end, while nothing else uses the calibration.
class Pipeline {
 public:
  /// `backend` and any calibration must outlive it.
  Pipeline(Graph model, Backend& backend, precision::Mode mode, precision::Calibration* calibration,
           std::vector<flow::StatePair> state = {});

  /// After the passes.
  Stage optimized(const Route& route);
  /// After the choice of precision: ready to lower.
  Stage typed(const Route& route);
  Compiled compile(const Route& route);

  Begun begin(const Route& route);
  /// Whether it still holds the weights of this typed stage.
  [[nodiscard]] bool remembers(const Stage& stage) const;
  Advice advise(const Route& route, double seconds);
  [[nodiscard]] const precision::Options& precision_options() const { return precision_; }

 private:
  template <class Make>
  Stage remembered(std::list<Stage>& stages, const Route& route, const Make& make);

  Signature signature_;
  flow::Program model_;
  Backend& backend_;
  precision::Options precision_;
  std::recursive_mutex making_;  // Stages are made one at a time.
  mutable std::mutex listing_;
  std::list<Stage> optimized_, typed_;  // The most recently used first.
};

/// The part of a tuned route that holds at any shape: its model-wide knobs, and each layer's fusions and precision.
/// A back end's choices for one layer, such as its tile, are for one range only.
Route shape_independent(const Route& route);

}  // namespace pn::engine
