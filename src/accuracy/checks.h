// The parts of a gate. A check is made afresh for each engine: it sees every sample, and then gives its measures.
#pragma once

#include "accuracy/gate.h"
#include "accuracy/mean_precision.h"
#include "accuracy/survey.h"

namespace pn::accuracy {

/// One sample's outputs. They are as many, and hold no stray NaN.
struct Comparison {
  size_t sample = 0;
  const std::vector<Tensor>& inputs;
  const std::vector<Tensor>& actual;
  const std::vector<Tensor>& reference;
  /// What else the FP32 model might as well have given for an output (see nudge.h). It costs runs of that model.
  std::function<std::vector<Tensor>(size_t output)> nudged_to_any_shape;

  [[nodiscard]] std::vector<Tensor> nudged(size_t output) const {
    std::vector<Tensor> results = nudged_to_any_shape(output);
    std::erase_if(results, [&](const Tensor& result) { return result.shape() != reference[output].shape(); });
    return results;
  }
};

class Check {
 public:
  virtual ~Check() = default;
  virtual void add(const Comparison& comparison) = 0;
  /// Appends measures, and a phrase for Verdict::kept if it has one.
  virtual void finish(Verdict& verdict) const = 0;
};
using Checks = std::vector<std::unique_ptr<Check>>;

/// The output that a check looks at.
struct Subject {
  size_t index = 0;
  std::string name;
  const Survey* survey = nullptr;
};

void record(Verdict& verdict, std::string name, std::string_view kind, double value, double limit);
void mention(Verdict& verdict, const std::string& phrase);
void doubt_rounding(Verdict& verdict, const std::string& output, int64_t samples);

std::unique_ptr<Check> number_check(Subject output, double limit);
std::unique_ptr<Check> label_check(Subject output, double limit);

// sound_check.cpp
/// Whether it is long enough to have a spectrogram, and named as a waveform. Where the model chooses the length, as
/// speech does, values like a waveform's do instead of the name.
bool holds_sound(const Port& output, const Tensor* of_chosen_length);
/// With `may_abstain`, a sample on which the FP32 model misses the limit against itself gives a doubt and no measure.
std::unique_ptr<Check> sound_check(Subject output, double limit, bool may_abstain);

// tensor_checks.cpp
/// With `tie` above 0, a pair of classes whose reference scores lie within that share of their range may swap.
std::unique_ptr<Check> top1_check(Subject output, double limit, double tie, bool screening);
std::unique_ptr<Check> cosine_check(Subject output, double limit);
/// Against expected[sample] where there are any, else against the reference.
std::unique_ptr<Check> loss_check(Subject output, const GateOptions& options,
                                  std::vector<std::optional<Tensor>> expected);
std::unique_ptr<Check> metric_check(const GateOptions& options);

// detection_checks.cpp
/// Where a detector's outputs keep its detections.
struct DetectionOutputs {
  vision::Head head;
  std::string name;
  /// The one output that `head` describes; boxes and class scores; or boxes, scores and classes.
  std::vector<size_t> indices;

  static std::optional<DetectionOutputs> find(const vision::Interface& model, const std::vector<Tensor>& example);
  /// A model that chooses its own detections may give a few more or fewer.
  [[nodiscard]] bool differ_only_in_rows(const Shape& a, const Shape& b) const;
  /// As one FP32 tensor, with its layout.
  [[nodiscard]] std::pair<vision::Head, Tensor> rows(const std::vector<Tensor>& outputs) const;
  /// For each batch entry that is a picture, in the picture's pixels; with no pictures, for all, in the input's.
  [[nodiscard]] std::vector<vision::Detections> decode(const std::vector<Tensor>& outputs,
                                                       const std::vector<Picture>& pictures) const;
};

// anchored_outputs.cpp
std::optional<DetectionOutputs> find_anchored_outputs(const vision::Interface& model,
                                                      const std::vector<Tensor>& example,
                                                      const vision::Preprocessing& input);
std::pair<vision::Head, Tensor> anchored_rows(vision::Head head, const Tensor& boxes, const Tensor& scores);

/// `leeway` multiplies the limits. Without it, only the size of the scores is judged.
std::unique_ptr<Check> matching_check(const DetectionOutputs& outputs, std::optional<double> leeway);
/// The rows that score too low to be detections. They show a fault in a part of the model that no sample excites.
std::unique_ptr<Check> background_check(const DetectionOutputs& outputs, double leeway);

struct MapBaseline {
  std::vector<std::vector<Picture>> pictures;  // By sample.
  std::vector<std::vector<Truth>> truth;       // By sample and batch entry.
  double map = 0;                              // The reference's.
  bool labelled = true;
  std::string source;
};
std::unique_ptr<Check> map_check(const DetectionOutputs& outputs, const MapBaseline& baseline, double limit);

}  // namespace pn::accuracy
