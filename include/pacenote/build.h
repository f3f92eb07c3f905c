// Building and tuning engines. Every failure throws pacenote::Error.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "pacenote/engine.h"

namespace pacenote {

/// A named type is the lowest allowed.
enum class Precision : uint8_t { Fp32, Fp16, Bf16, Int8, Auto };

/// How far an engine may stray from the FP32 model. What is left unset has a default that suits the model's outputs.
struct AccuracyBudget {
  std::optional<double> max_map_drop;
  std::filesystem::path labels;  // YOLO or COCO labels, if they are not beside the images.
  std::optional<double> min_top1_agreement;
  std::optional<double> min_cosine;
  std::optional<double> max_relative_error;

  /// `metric` if there is one, else `loss`, must stay below this on every sample.
  std::optional<double> threshold;
  std::string loss = "l0";  // l0, l1, l2, lInf or cos.
  double atol = 1e-5, rtol = 1e-5;
  std::function<double(const Tensors& outputs, const Tensors& reference)> metric;
};

class PACENOTE_API BuilderConfig {
 public:
  std::string backend;  // "cpu" or "cuda". Empty: cuda where there is a GPU.
  int device = 0;
  std::optional<Precision>
      precision;  // Unset: Auto for tune(). For build(), Fp32; Int8 if a quantised model is for a CPU.
  bool allow_tf32 = true;

  /// With neither of these two, open dimensions get a range that follows from the model and the samples.
  Shapes shapes;  // For dynamic inputs that have no range.
  std::vector<Profile> profiles;
  std::vector<Shapes> prebuilt_shapes;  // Shapes in range that are checked and timed in any case.
  bool compile_new_shapes = false;      // No effect: an engine holds the kernels for its whole range.

  std::filesystem::path data;                 // Images, or .npy and .npz files, for calibration and checks.
  std::vector<Tensors> samples;               // The same, in memory.
  std::string preprocess, head, class_names;  // As the program's flags of those names.
  AccuracyBudget accuracy;

  std::stop_token stop;  // A request, from any thread, makes build() or tune() throw Error promptly.

  std::string
      state;  // "INPUT:OUTPUT,...", or "none": outputs that feed inputs of the next call. Empty: the usual names.
  int optimization_level = 3;          // At 4 and 5, build() tunes for about 5 and 20 seconds.
  std::filesystem::path timing_cache;  // Keeps the routes that tuning finds, for later builds. May be empty.

  /// The knobs of the back end, as the JSON that --helpBuildRoute prints. TensorRT's getAllBuildRoutes.
  [[nodiscard]] std::string all_build_routes() const;
  /// Throws Error for an unknown knob or value. tune() leaves these knobs as they are set. TensorRT's setBuildRoute.
  void set_build_route(std::string_view route);
  /// TensorRT's getBuildRoute.
  [[nodiscard]] const std::string& build_route() const { return route_; }

 private:
  std::string route_;
};

/// Builds the route that is set, else the default one with layers raised in precision as far as accuracy needs.
/// Throws Error if the engine misses its accuracy budget.
PACENOTE_API Engine build(const std::filesystem::path& model, const BuilderConfig& config = {});

struct TuneProgress {
  int64_t trials = 0;
  double default_ms = 0, best_ms = 0;  // 0 until they are known.
  double seconds = 0;
};

struct TuneOptions {
  std::string routes;                 // A route expression. Empty: all of the compiler's knobs and sites.
  std::string search = "auto";        // auto, fast, full, mixed or mixed-fast.
  std::string objective = "latency";  // latency, p99 or throughput.
  double seconds = 60;                // 0: no limit.
  int64_t max_trials = 0;             // 0: no limit.
  int64_t max_device_bytes = 0;       // 0: no cap.

  std::filesystem::path save_engine;  // The best engine so far is always whole here. These three may be empty.
  std::filesystem::path cache;        // The journal of trials.
  std::filesystem::path report;       // An HTML page.
  bool resume = false;                // Carry on from `cache`.

  /// Called between trials. Returning false ends the search with the best engine so far.
  std::function<bool(const TuneProgress&)> on_progress;

  std::filesystem::path warm_start;  // The cache of a similar model, whose best routes are tried first.
  int64_t seed = 0;
  double trial_seconds = 1800;  // A worker's trial that takes longer is killed. 0: no limit.

  /// Trials run in the calling process, so one that crashes takes the caller with it. An accuracy metric implies this.
  bool in_process = false;
  std::vector<int> devices;  // One worker on each of these GPUs. Empty: one on the configuration's device.
  std::string ray;           // The address of a Ray cluster to run the workers on, or "local".
  int ray_workers = 0;       // 0: one for each GPU, else one for each node.
  double ray_cpus = 0;       // That each worker holds. 0: its share of its node.
  std::string ray_accelerator;
  double ray_wait = 300;             // The seconds that a worker waits for its share of a busy cluster.
  std::filesystem::path ray_python;  // The interpreter that has Ray. Empty: the one beside the program, or python3.
};

struct TuneResult {
  Engine engine;
  double default_ms = 0, best_ms = 0;
  bool significant = false;  // Whether the gain over the default route is beyond noise.
  int64_t trials = 0;
  std::string changes;   // The settings in which the winner differs from the default route.
  std::string accuracy;  // What accuracy it kept.
  std::string summary;   // All of this, as the program prints it.
};

/// Searches for the fastest accurate engine. Its trials run in processes of the `pacenote` program that was installed
/// with the library. Throws Error, with the closest miss, if none passes.
PACENOTE_API TuneResult tune(const std::filesystem::path& model, const BuilderConfig& config = {},
                             const TuneOptions& options = {});

}  // namespace pacenote
