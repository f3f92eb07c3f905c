// From an ONNX file to checked engines. Keep one Builder for all the routes of a model: it holds the model, the
// samples, the FP32 truth and every cached stage. Not thread-safe.
#pragma once

#include "engine/pipeline.h"
#include "engine/profiles.h"
#include "engine/range_gate.h"
#include "onnx/import.h"
#include "runtime/optional_values.h"
#include "runtime/runtime.h"
#include "runtime/timing.h"

namespace pn::engine {

struct BuildOptions {
  fs::path model;
  std::string backend;  // Empty: cuda where there is a GPU, else cpu.
  BackendOptions target;
  precision::Mode precision = precision::Mode::Fp32;
  std::vector<NamedProfile> profiles;
  NamedShapes shapes;                      // For inputs that have no range.
  std::vector<NamedShapes> wanted_shapes;  // To check and to time, besides those that a range brings.
  bool default_range = true;  // Where no shape is set. Otherwise the engine is exact, with trtexec's shapes.
  vision::ImageOptions image;
  accuracy::SampleOptions samples;
  accuracy::GateOptions gate;
  SessionOptions session;
  importer::PortTypes port_types;
  fs::path calibration_cache;    // TensorRT's.
  std::string state;             // See state_pairs().
  NamedTensors optional_values;  // To check optional inputs with. Empty: made-up ones.
  bool keeps_integers = false;   // On the CPU, a quantised model is built in INT8 whatever `precision` is.
};

/// `wanted` if it is not empty, else the best back end that this machine can run.
std::string choose_backend(const std::string& wanted, const std::string& architecture = {});

struct CheckedEngine {
  Engine engine;
  accuracy::Verdict verdict;  // Save the engine only if this passed.
  std::vector<std::string> warnings;
};

class Builder {
 public:
  /// Reads the model and opens the samples. Calibration and the truth wait until they are needed.
  explicit Builder(BuildOptions options);
  ~Builder();

  [[nodiscard]] const BuildOptions& options() const { return options_; }
  [[nodiscard]] const importer::Model& model() const { return model_; }
  /// At the first profile's `opt` shapes.
  [[nodiscard]] const vision::Interface& interface() const { return interface_; }
  [[nodiscard]] const accuracy::Samples& samples() const { return samples_; }
  [[nodiscard]] std::vector<Profile> profiles() const;
  [[nodiscard]] Backend& backend() { return *backend_; }
  /// The first profile's, which is the one that is tuned.
  [[nodiscard]] Pipeline& pipeline() { return *ranges_.front().pipeline; }
  /// False when building for a GPU that this machine lacks.
  [[nodiscard]] bool can_run() const { return can_run_; }
  /// Judges against the FP32 model, on samples that calibration does not see.
  const accuracy::Gate& gate();
  /// The shapes of the samples if those are arrays, or else a spread of the first profile. At least one.
  [[nodiscard]] std::vector<TimingCase> timing_cases() const;

  /// For trials: loads what pipeline().compile() gave, unchecked.
  [[nodiscard]] Context load(const Compiled& compiled) const;
  /// The same, ready to be timed on `cases`, which must outlive the result.
  [[nodiscard]] CaseTimer timer(const Compiled& compiled, const std::vector<TimingCase>& cases) const;
  /// The gate's verdict on the samples, or its screen's if that already fails. Each engine is judged once.
  const accuracy::Verdict& probe(const Compiled& compiled);
  /// A whole engine, with every profile, judged on all of the gate's samples and over each range.
  CheckedEngine build(const Route& route);
  CheckedEngine finish(const Compiled& compiled);

 private:
  [[nodiscard]] Engine assemble(const Compiled& compiled) const;
  void choose_backend_and_target();
  [[nodiscard]] std::vector<Graph> lower_profiles() const;
  void open_samples(std::vector<Solver> solvers);
  /// The settings of control inputs, with one that suits the samples first.
  std::vector<Examples> suit_controls(const Graph& model, const accuracy::Runner& truth);
  /// Where the user gave no samples of a model with state, it makes its own.
  void roll_out(const Solver& range);
  /// The samples leave the optional inputs out. This gives them.
  [[nodiscard]] accuracy::Verdict judge_optional_inputs(Context& context) const;
  /// Checks the first profile over its range, in `context` if it can run. Builds and checks the others.
  void add_ranges(CheckedEngine& checked, std::optional<Context> context);

  struct Range {
    std::unique_ptr<Pipeline> pipeline;
    std::unique_ptr<RangeGate> gate;
    accuracy::Runner truth;
    accuracy::GateOptions limits;
    std::optional<std::pair<Route, Variant>> passed;  // The latest: most trials change only the first range's tactics.
  };

  BuildOptions options_;
  importer::Model model_;
  std::unique_ptr<Backend> backend_;
  bool can_run_ = true;
  vision::Interface interface_;
  accuracy::Samples samples_, gate_samples_;
  std::unique_ptr<precision::Calibration> calibration_;
  std::shared_ptr<const StandIns> stand_ins_;
  Examples examples_;
  std::vector<InputShapes> wanted_shapes_;
  std::vector<Range> ranges_;
  std::optional<accuracy::Gate> gate_;
  std::map<std::string, accuracy::Verdict> verdicts_;  // By the plan's fingerprint: each probe's, and each miss.
};

/// What samples, gates and image pipelines need to know of an engine, at its first profile's `opt` shapes.
vision::Interface interface_of(const Engine& engine);

inline accuracy::Runner runner_of(Context& context) {
  return [&context](const std::vector<Tensor>& inputs) { return context.run(inputs); };
}

}  // namespace pn::engine
