// Decides whether an engine is accurate enough. A gate runs the reference once and then judges any number of engines.
#pragma once

#include <optional>

#include "accuracy/losses.h"
#include "accuracy/samples.h"

namespace pn::accuracy {

/// Runs a model on one sample. Inputs and outputs are in the model's order. The gate keeps the reference's outputs,
/// so they must not be overwritten; a candidate may reuse its buffers from call to call.
using Runner = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

/// The loss on one sample, from (the candidate's outputs, the reference's).
using Metric = std::function<double(const std::vector<Tensor>&, const std::vector<Tensor>&)>;

/// A budget that is set replaces the default checks of the outputs that it covers. A stray NaN or infinity always
/// fails.
struct GateOptions {
  std::optional<double> max_map_drop;        // --maxMapDrop, of mAP50-95.
  fs::path labels;                           // --labels. Empty: look beside the images.
  std::optional<double> min_top1;            // --minTop1Agreement, from 0 to 1.
  std::optional<double> min_cosine;          // --minCosine, of the worst embedding.
  std::optional<double> max_relative_error;  // --maxRelativeError
  /// The model rounds to integers inside, so any change in the order of a sum moves its outputs by a step of that
  /// rounding. Widens the default limits.
  bool quantized_model = false;
  bool screen_only = false;  // judge() will not be called, so the samples need not be enough for mAP.

  std::optional<double> threshold;  // --accuracyThreshold: `metric` if there is one, else `loss`, must stay below it.
  Loss loss = Loss::L0;             // --accuracyAlgorithm
  Tolerance tolerance;              // --atol, --rtol
  std::vector<RawFiles> expected;   // --loadRefOutputs: those of sample 0, 1 and so on. Needs `threshold`.
  Metric metric;                    // Needs `threshold`. The worst sample counts.

  /// Makes the reference with nudged weights (see nudge.h), once an engine misses a limit. Unset: the reference serves.
  std::function<Runner()> nudged_model;
  bool engine_is_fp32 = false;  // Then a made-up sample that rounding upsets is no ground to refuse its sound.
};

/// A loss and its limit. Lower is better, and the value is never NaN.
struct Measure {
  std::string name;  // An output's name, with "/boxes" or the like where it has several measures.
  std::string kind;  // "L0", "relative error", "mAP50-95 drop" and so on.
  double value = 0;
  double limit = 0;
  bool passed = true;
};

struct Verdict {
  std::vector<Measure> measures;
  std::string reason;               // Why it failed, as a sentence. Empty if it passed.
  std::string kept;                 // What accuracy was kept, in one line.
  size_t samples = 0;               // How many were judged.
  std::vector<std::string> doubts;  // What could not be checked. Gate::judge logs each once, as a warning.

  [[nodiscard]] bool passed() const { return reason.empty(); }
  /// The largest share of its limit that any measure takes: at most 1 if it passed. Ranks near misses, and steers
  /// the choice of precision. Infinite after a stray NaN.
  [[nodiscard]] double strain() const;
};

class Gate {
 public:
  /// Chooses its checks from the outputs, the metadata and the options, and runs `reference` on every sample.
  /// It may run it again while it judges.
  Gate(const vision::Interface& model, Samples samples, const Runner& reference, const GateOptions& options = {});

  /// Runs `candidate` on every sample, and stops early at a stray NaN. Safe to call from several threads.
  [[nodiscard]] Verdict judge(const Runner& candidate) const;
  /// The same on at most `count` samples, whose inputs stay in memory: for trials. Limits widen with the noise of a
  /// small sample, and mAP is left out, so the winner must still pass judge().
  [[nodiscard]] Verdict screen(const Runner& candidate, size_t count = 8) const;

  /// What it checks, in one line.
  [[nodiscard]] std::string description() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pn::accuracy
