// From an ONNX file to checked engines. Keep one Builder for all the routes of a model: it holds the model, the
// samples, the FP32 truth and every cached stage. Not thread-safe.
#pragma once

#include "accuracy/gate.h"
#include "engine/pipeline.h"
#include "engine/runtime.h"

namespace pn::engine {

struct BuildOptions {
  fs::path model;
  std::string backend;  // Empty: cuda where there is a GPU, else cpu.
  BackendOptions target;
  precision::Mode precision = precision::Mode::Fp32;
  std::vector<NamedProfile> profiles;
  NamedShapes shapes;                        // For inputs that have no range.
  std::vector<NamedShapes> prebuilt_shapes;  // To compile now, beyond those that the ranges bring.
  bool compile_new_shapes = false;           // On first use, in place of running the back end's general code.
  vision::ImageOptions image;
  accuracy::SampleOptions samples;
  accuracy::GateOptions gate;
  SessionOptions session;
  importer::PortTypes port_types;
  fs::path calibration_cache;  // TensorRT's.
};

/// A range of at most this many shapes is compiled whole, at build time.
inline constexpr size_t kPrebuiltRange = 16;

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
  [[nodiscard]] const std::vector<Profile>& profiles() const { return profiles_; }
  [[nodiscard]] Backend& backend() { return *backend_; }
  [[nodiscard]] Pipeline& pipeline() { return *pipeline_; }
  /// False when building for a GPU that this machine lacks.
  [[nodiscard]] bool can_run() const { return can_run_; }
  /// Judges against the FP32 model, on samples that calibration does not see.
  const accuracy::Gate& gate();

  /// For trials: loads what pipeline().compile() gave, unchecked.
  [[nodiscard]] Context load(const Compiled& compiled) const;
  /// The gate's verdict at the tuned shapes, or its screen's if that already fails. Each engine is judged once.
  const accuracy::Verdict& probe(const Compiled& compiled);
  /// A whole engine, with every prebuilt shape, judged on all of the gate's samples.
  CheckedEngine build(const Route& route) { return finish(pipeline_->compile(route)); }
  CheckedEngine finish(const Compiled& compiled);

 private:
  [[nodiscard]] Engine assemble(const Compiled& compiled) const;
  static accuracy::Runner truth(const importer::Lowered& model, const accuracy::Samples& samples);
  void choose_other_shapes();
  void cover_range(const Profile& profile);
  void add_other_shape(const InputShapes& shapes);
  void add_other_shapes(CheckedEngine& checked);
  [[nodiscard]] accuracy::Gate gate_for(const importer::Lowered& model) const;

  struct OtherShapes {
    InputShapes shapes;
    std::optional<accuracy::Gate> gate;
    std::optional<std::pair<Route, Variant>> passed;  // The latest: most trials change only the tuned shape's tactics.
  };

  BuildOptions options_;
  importer::Model model_;
  std::vector<Profile> profiles_;
  std::unique_ptr<Backend> backend_;
  bool can_run_ = true;
  vision::Interface interface_;
  accuracy::Samples samples_, gate_samples_;
  std::unique_ptr<precision::Calibration> calibration_;
  std::unique_ptr<Pipeline> pipeline_;
  std::optional<accuracy::Gate> gate_;
  std::map<std::string, accuracy::Verdict> verdicts_;  // By the plan's fingerprint: each probe's, and each miss.
  std::vector<OtherShapes> other_shapes_;
  std::vector<PaddedShapes> padded_shapes_;
  bool all_shapes_prebuilt_ = true;
};

/// What samples, gates and image pipelines need to know of an engine, at its first variant's shapes.
vision::Interface interface_of(const Engine& engine);

inline accuracy::Runner runner_of(Context& context) {
  return [&context](const std::vector<Tensor>& inputs) { return context.run(inputs); };
}

}  // namespace pn::engine
