// Checks an engine where the samples do not reach: at both ends of a range, on both sides of each edge between size
// classes, at seeded random shapes, and in the branches that other values of its control inputs pick.
#pragma once

#include "engine/repeated_batch.h"
#include "engine/stand_ins.h"

namespace pn::engine {

/// For one profile. It keeps the truth at each shape, for all the engines that it judges. Not thread-safe.
class RangeGate {
 public:
  struct Setup {
    std::shared_ptr<const Graph> model;
    std::shared_ptr<const StandIns> stand_ins;
    accuracy::Runner truth;
    accuracy::GateOptions limits;
    std::vector<Examples> settings;  // Of the control inputs.
    /// Checked in any case, with those of the samples in `own_samples`.
    std::vector<InputShapes> wanted;
    accuracy::Samples own_samples;
    bool typical_is_judged = false;      // By the main gate, with the first of the settings.
    bool metric_is_for_samples = false;  // The user set no range, so their metric may not expect other shapes.
    bool on_cpu = false;                 // The engine then costs as much as the truth.
    /// The relative error of the engine's coarsest type, or 0 for FP32. See is_excused().
    float rounding = 0;
  };
  struct Result {
    accuracy::Verdict failure;  // Passed if there is none.
    size_t shapes = 0;          // How many were checked, besides the main gate's.
    std::vector<std::string> warnings;
  };

  explicit RangeGate(Setup setup);

  [[nodiscard]] const Solver& range() const { return range_; }
  /// Whether runs there are short enough to be repeated for each trial.
  [[nodiscard]] bool is_affordable(const Point& point) const;
  /// Whether the model runs on made-up inputs there.
  bool is_taken(const Point& point);
  /// Runs the truth at the shapes that do not depend on the plan.
  void prepare();
  Result judge(const Plan& plan, const accuracy::Runner& candidate);

 private:
  struct Probe {
    accuracy::Gate gate;
    const Examples* setting = nullptr;  // Null for a sample of the user's.
  };
  /// A probe for each setting that the model takes at one shape.
  struct Station {
    std::vector<Probe> probes;
    std::string objection;  // The model's, to the first setting that it does not take.
  };

  struct MadeUp {
    accuracy::Samples samples;
    /// A model that answers them, by running only the distinct entries of a repeated batch.
    std::function<accuracy::Runner(const accuracy::Runner& model)> cheaply;
  };

  [[nodiscard]] double cost(const Point& point) const;
  /// Null unless the truth at `point` is dear, and that would make it cheaper.
  const RepeatedBatch* repetition_for(const Point& point);
  const std::vector<Point>& usual_points();
  const Station& station(const Point& point);
  MadeUp made_up(const Point& point, const Examples& setting, size_t attempt);
  bool is_excused(const Point& point, const Probe& probe, const accuracy::Runner& candidate);
  [[nodiscard]] accuracy::Gate gate_for(const Point& point, const accuracy::Samples& samples,
                                        const accuracy::Runner& truth) const;

  Setup setup_;
  Solver range_;
  accuracy::Runner shaken_model_;
  std::optional<std::optional<RepeatedBatch>> repetition_;
  std::optional<std::vector<Point>> usual_points_;
  std::map<Point, Station> stations_;
};

/// Ports as samples, gates and image pipelines know them: an extent that is measured is 0.
std::vector<Port> known_extents(std::vector<Port> ports);

}  // namespace pn::engine
