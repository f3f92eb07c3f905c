#include "accuracy/gate.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "accuracy/checks.h"
#include "accuracy/labels.h"
#include "accuracy/nudge.h"
#include "accuracy/output_store.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"

namespace pn::accuracy {
namespace {

constexpr double kDefaultRelativeError = 0.02;
constexpr double kDefaultMismatch = 0.01;
constexpr double kQuantizedLeeway = 6;
// About the drop in mAP at the default limits on matched detections: by labels, and by the reference's own detections.
constexpr double kDefaultMapDrop = 0.001;
constexpr double kDefaultOwnMapDrop = 0.008;
constexpr float kPseudoLabelScore = 0.25F;
constexpr int64_t kScreenBytes = int64_t{64} << 20;  // Large batches screen on fewer samples.

void check_range(std::string_view flag, std::optional<double> value, double most) {
  if (value && !(*value >= 0 && *value <= most)) fail("{} is {}, but must be from 0 to {}.", flag, *value, most);
}

double strain_of(const Measure& measure) {
  const double share = measure.value <= 0 ? 0 : measure.value / measure.limit;
  return measure.passed ? share : std::max(share, 1 + 1e-9);
}

void conclude(Verdict& verdict) {
  if (verdict.measures.empty()) return;
  const Measure& worst = *std::ranges::max_element(verdict.measures, {}, strain_of);
  const std::string text =
      fmt::format("{} of '{}' is {:.4g}, and the limit is {:.4g}", worst.kind, worst.name, worst.value, worst.limit);
  if (!worst.passed) verdict.reason = fmt::format("The {}.", text);
  if (verdict.kept.empty()) verdict.kept = text;
  verdict.kept += fmt::format(", on {} sample{}", verdict.samples, verdict.samples == 1 ? "" : "s");
  if (!verdict.doubts.empty()) verdict.kept += "; NOT all could be checked";
}

std::string_view spreading_hint(const std::vector<Tensor>& inputs) {
  const auto has_stray = [](const Tensor& input) {
    return first_stray(input, Tensor(input.type(), input.shape())) >= 0;
  };
  return std::ranges::any_of(inputs, has_stray) ? ". The sample holds NaN or infinity, which fast convolutions spread; "
                                                  "the route -confine_nan=on has none of those"
                                                : "";
}

/// Calls use(position, sample) in order, loading a few at a time on all cores.
void for_each_sample(std::string_view purpose, const Samples& samples,
                     const std::function<bool(size_t, const Sample&)>& use) {
  Activity activity(purpose, static_cast<int64_t>(samples.size()));
  const size_t group = std::min(usable_cores(), 8);
  for (size_t first = 0; first < samples.size(); first += group) {
    std::vector<Sample> loaded(std::min(group, samples.size() - first));
    parallel_for(static_cast<int64_t>(loaded.size()), [&](int64_t i) { loaded[i] = samples.load(first + i); });
    for (size_t i = 0; i < loaded.size(); ++i) {
      if (!use(first + i, loaded[i])) return;
      activity.step();
    }
  }
}

}  // namespace

void record(Verdict& verdict, std::string name, std::string_view kind, double value, double limit) {
  if (std::isnan(value)) value = INFINITY;
  verdict.measures.push_back({std::move(name), std::string(kind), value, limit, value <= limit});
}

void mention(Verdict& verdict, const std::string& phrase) {
  verdict.kept += (verdict.kept.empty() ? "" : "; ") + phrase;
}

void doubt_rounding(Verdict& verdict, const std::string& output, int64_t samples) {
  verdict.doubts.push_back(fmt::format(
      "On {} of the samples, FP32's own rounding moves '{}' past its limits, so it is checked no closer than that.",
      samples, output));
}

double Verdict::strain() const {
  double worst = 0;
  for (const Measure& measure : measures) worst = std::max(worst, strain_of(measure));
  return worst;
}

struct Gate::State {
  vision::Interface model;  // With the outputs that the reference gave for the first sample.
  Samples samples;
  GateOptions options;
  OutputStore references;
  std::vector<Survey> surveys;  // By output.
  std::vector<bool> sounds;     // The same.
  std::optional<DetectionOutputs> detections;
  MapBaseline baseline;
  std::vector<std::vector<std::optional<Tensor>>> expected;  // By output and sample. Empty for an output with none.

  std::mutex mutex;
  std::map<size_t, std::vector<Tensor>> screen_inputs;
  std::set<std::string> logged_doubts;

  std::mutex nudge_mutex;
  Runner nudged_model;
  OutputStore nudged_outputs;
  std::map<size_t, std::vector<size_t>> nudged_runs;  // By sample: its places in nudged_outputs.
  size_t nudged_count = 0;

  std::vector<Tensor> nudged(size_t sample, const std::vector<Tensor>& inputs, size_t output);
  void add_blind_spots(Verdict& verdict) const;

  void read_expected();
  void measure_baseline();
  [[nodiscard]] bool has_threshold(size_t output) const {
    return options.threshold && (options.expected.empty() || !expected[output].empty());
  }
  [[nodiscard]] bool holds_detections(size_t output) const {
    // Anchored boxes and scores keep their places, so they can be judged as numbers too.
    if (detections && detections->indices.size() == 2 && !options.max_map_drop) return false;
    return detections && std::ranges::count(detections->indices, output) > 0;
  }
  [[nodiscard]] bool holds_vectors(size_t output) const;
  [[nodiscard]] Checks checks(bool screening) const;
  void add_tensor_checks(Checks& checks, size_t output, bool screening) const;
  /// False, with the reason in `verdict`, if the outputs are beyond comparing.
  bool compare(size_t sample, const std::vector<Tensor>& inputs, const std::vector<Tensor>& actual,
               const Checks& checks, Verdict& verdict);
};

std::vector<Tensor> Gate::State::nudged(size_t sample, const std::vector<Tensor>& inputs, size_t output) {
  const std::lock_guard lock(nudge_mutex);
  if (!nudged_model) nudged_model = options.nudged_model();
  const auto [runs, is_new] = nudged_runs.try_emplace(sample);
  for (int direction = 0; is_new && direction < 2; ++direction) {
    std::vector<Tensor> moved = inputs;
    for (Tensor& input : moved) input = accuracy::nudged(input, direction == 0);
    try {
      nudged_outputs.add(nudged_model(moved));
      runs->second.push_back(nudged_count++);
    } catch (const Error& error) {
      log::verbose("The FP32 model fails on a nudged sample, which so excuses nothing: {}", error.what());
    }
  }
  std::vector<Tensor> results;
  results.reserve(runs->second.size());
  for (const size_t run : runs->second) results.push_back(nudged_outputs.get(run)[output]);
  return results;
}

void Gate::State::add_blind_spots(Verdict& verdict) const {
  for (size_t output = 0; output < surveys.size(); ++output) {
    const std::string spot = surveys[output].blind_spot();
    // A detector's classes may well be all the same, and expected outputs stand in for the FP32 model's.
    if (spot.empty() || (holds_detections(output) && output != detections->indices[0]) || !expected[output].empty())
      continue;
    verdict.doubts.push_back(fmt::format(
        "On {}, the FP32 model's '{}' {}, and a wrong engine might give the same. Give {} samples with --data.",
        samples.description(), model.outputs[output].name, spot,
        samples.origin() == Samples::Origin::User ? "other" : "real"));
  }
}

void Gate::State::read_expected() {
  expected.resize(model.outputs.size());
  if (options.expected.size() > samples.size()) fail("There are more expected outputs than inputs. Give --loadInputs.");
  for (size_t sample = 0; sample < options.expected.size(); ++sample) {
    std::vector<Port> ports = model.outputs;
    const std::vector<Tensor> reference = references.get(sample);
    for (size_t i = 0; i < ports.size(); ++i) ports[i].shape = reference[i].shape();
    const auto tensors = read_raw_files(ports, options.expected[sample]);
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!tensors[i]) continue;
      expected[i].resize(options.expected.size());
      expected[i][sample] = tensors[i];
    }
  }
}

void Gate::State::measure_baseline() {
  if (!detections)
    fail("--maxMapDrop needs a detector, and the outputs are not those of one. Name its head with --head.");
  if (detections->head.kind == vision::HeadKind::Rotated)
    fail("--maxMapDrop cannot score rotated boxes. Use --maxRelativeError.");
  std::vector<fs::path> images;
  for (const auto& pictures : baseline.pictures) {
    for (const Picture& picture : pictures) images.push_back(picture.path);
  }
  const std::optional<Labels> labels = Labels::open(options.labels, images, model);
  baseline.labelled = labels.has_value();
  baseline.source = labels ? labels->description() : "its own detections as truth";
  MeanPrecision precision;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    const std::vector<Picture>& pictures = baseline.pictures[sample];
    const auto found = detections->decode(references.get(sample), pictures);
    std::vector<Truth>& truth = baseline.truth.emplace_back(found.size());
    for (size_t slot = 0; slot < found.size(); ++slot) {
      if (labels && !pictures.empty()) {
        const auto& [path, place] = pictures[slot];
        truth[slot] = labels->truth(path, place.source_width, place.source_height);
      } else {
        for (const vision::Detection& box : found[slot]) {
          if (box.score >= kPseudoLabelScore) truth[slot].push_back({box});
        }
      }
      precision.add(truth[slot], found[slot]);
    }
  }
  baseline.map = precision.result().map50_95;
  if (baseline.map == 0) {
    fail(
        "--maxMapDrop cannot judge: the FP32 model's mAP is 0 on these samples ({}). Give --data with objects that it "
        "finds, and check --preprocess and --labels.",
        baseline.source);
  }
}

bool Gate::State::holds_vectors(size_t output) const {
  const auto& [name, type, shape] = model.outputs[output];
  return is_float(type) && !holds_detections(output) && !shape.empty() &&
         (shape.size() == 4 ? shape[1] : shape.back()) > 1;
}

Checks Gate::State::checks(bool screening) const {
  Checks list;
  if (options.metric) list.push_back(metric_check(options));
  if (detections && options.max_map_drop) {
    // The drop in mAP grows about as the square of the noise.
    const double drop = *options.max_map_drop / (baseline.labelled ? kDefaultMapDrop : kDefaultOwnMapDrop);
    const double leeway = std::max(options.quantized_model ? kQuantizedLeeway : 1, std::sqrt(drop));
    list.push_back(matching_check(*detections, screening ? std::optional(leeway) : std::nullopt));
    if (!screening) list.push_back(map_check(*detections, baseline, *options.max_map_drop));
  } else if (detections && !has_threshold(detections->indices[0])) {
    const double usual = kDefaultRelativeError * (options.quantized_model ? kQuantizedLeeway : 1);
    list.push_back(matching_check(*detections, options.max_relative_error.value_or(usual) / kDefaultRelativeError));
    list.push_back(background_check(*detections, options.max_relative_error.value_or(usual) / kDefaultRelativeError));
  }
  for (size_t output = 0; output < model.outputs.size(); ++output) add_tensor_checks(list, output, screening);
  return list;
}

void Gate::State::add_tensor_checks(Checks& checks, size_t output, bool screening) const {
  const Port& port = model.outputs[output];
  const Subject subject{output, port.name, &surveys[output]};
  const size_t before = checks.size();
  if (has_threshold(output) && !options.metric) checks.push_back(loss_check(subject, options, expected[output]));
  if (holds_detections(output)) return;
  const bool is_quantity = is_float(port.type) || port.type == DType::U8 || port.type == DType::I8;
  if (options.max_relative_error && is_quantity) checks.push_back(number_check(subject, *options.max_relative_error));
  if (options.min_top1 && holds_vectors(output))
    checks.push_back(top1_check(subject, 1 - *options.min_top1, 0, screening));
  if (options.min_cosine && holds_vectors(output)) checks.push_back(cosine_check(subject, 1 - *options.min_cosine));
  if (checks.size() > before || options.metric) return;

  const double leeway = options.quantized_model || options.max_map_drop ? kQuantizedLeeway : 1;
  const double mismatch = options.min_top1 ? 1 - *options.min_top1 : kDefaultMismatch * leeway;
  if (!is_quantity || (surveys[output].holds_labels() && !options.quantized_model))
    return checks.push_back(label_check(subject, mismatch));
  if (sounds[output]) {
    const bool may_abstain = options.engine_is_fp32 && samples.origin() == Samples::Origin::Seeded;
    return checks.push_back(sound_check(subject, kDefaultRelativeError * leeway, may_abstain));
  }
  checks.push_back(number_check(subject, kDefaultRelativeError * leeway));
  if (holds_vectors(output) && port.shape.size() == 2) {
    checks.push_back(top1_check(subject, mismatch, 2 * kDefaultRelativeError * leeway, screening));
  }
}

bool Gate::State::compare(size_t sample, const std::vector<Tensor>& inputs, const std::vector<Tensor>& actual,
                          const Checks& checks, Verdict& verdict) {
  const std::vector<Tensor> reference = references.get(sample);
  ++verdict.samples;
  const auto refuse = [&](const std::string& name, std::string_view kind, const std::string& reason) {
    record(verdict, name, kind, INFINITY, 0);
    verdict.reason = fmt::format("On sample {}, {}.", sample, reason);
    return false;
  };
  if (actual.size() != reference.size()) {
    return refuse("outputs", "count", fmt::format("there are {} outputs, not {}", actual.size(), reference.size()));
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string& name = model.outputs[i].name;
    const Shape& shape = actual[i].shape();
    const bool same_shape = shape == reference[i].shape();
    const bool rows_vary = holds_detections(i) && detections->differ_only_in_rows(shape, reference[i].shape());
    if (!same_shape && !rows_vary) {
      return refuse(name, "shape",
                    fmt::format("'{}' is {}, not {}", name, shape_text(shape), shape_text(reference[i].shape())));
    }
    const int64_t stray = first_stray(actual[i], same_shape ? reference[i] : Tensor(actual[i].type(), shape));
    if (stray >= 0) {
      return refuse(name, has_threshold(i) ? name_of(options.loss) : "NaN or infinity",
                    fmt::format("element {} of '{}' is {}, where FP32 gives {:g}{}", stray, name, actual[i].real(stray),
                                same_shape ? reference[i].real(stray) : 0, spreading_hint(inputs)));
    }
  }
  const auto nudged_output = [&](size_t output) { return nudged(sample, inputs, output); };
  for (const auto& check : checks) check->add({sample, inputs, actual, reference, nudged_output});
  return true;
}

Gate::Gate(const vision::Interface& model, Samples samples, const Runner& reference, const GateOptions& options)
    : state_(std::make_shared<State>()) {
  check_range("--maxMapDrop", options.max_map_drop, 1);
  check_range("--minTop1Agreement", options.min_top1, 1);
  check_range("--minCosine", options.min_cosine, 1);
  check_range("--maxRelativeError", options.max_relative_error, INFINITY);
  if (!options.threshold && (options.metric || !options.expected.empty())) {
    fail("A metric or expected outputs need a threshold. Give --accuracyThreshold.");
  }
  PN_CHECK(samples.size() > 0);
  State& state = *state_;
  state.model = model;
  state.samples = std::move(samples);
  state.options = options;
  for_each_sample("Running the FP32 model", state.samples, [&](size_t /*position*/, const Sample& sample) {
    const std::vector<Tensor> outputs = reference(sample.inputs);
    state.surveys.resize(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) state.surveys[i].add(outputs[i]);
    state.references.add(outputs);
    state.baseline.pictures.push_back(sample.pictures);
    return true;
  });

  for (Survey& survey : state.surveys) survey.finish();
  if (!options.nudged_model) state.nudged_model = reference;

  // With a host tail, only a run tells what the outputs are like.
  const std::vector<Tensor> example = state.references.get(0);
  state.model.outputs.resize(example.size());
  bool has_vectors = false;
  for (size_t i = 0; i < example.size(); ++i) {
    Port& port = state.model.outputs[i];
    const bool chooses_length = !port.shape.empty() && port.shape.back() == 0;
    port.type = example[i].type();
    port.shape = example[i].shape();
    state.sounds.push_back(holds_sound(port, chooses_length ? &example[i] : nullptr));
  }
  state.detections = DetectionOutputs::find(state.model, example);
  for (size_t i = 0; i < example.size(); ++i) has_vectors |= state.holds_vectors(i) || !is_float(example[i].type());
  if ((options.min_top1 || options.min_cosine) && !has_vectors) {
    fail(
        "--minTop1Agreement and --minCosine need an output of class scores or embeddings. For a detector, give "
        "--maxMapDrop; otherwise --maxRelativeError.");
  }
  state.read_expected();
  if (options.max_map_drop && !options.screen_only) state.measure_baseline();
}

Verdict Gate::judge(const Runner& candidate) const {
  PN_CHECK(!state_->options.screen_only);
  const Checks checks = state_->checks(false);
  Verdict verdict;
  for_each_sample("Checking accuracy", state_->samples, [&](size_t position, const Sample& sample) {
    return state_->compare(position, sample.inputs, candidate(sample.inputs), checks, verdict);
  });
  if (!verdict.passed()) return verdict;
  for (const auto& check : checks) check->finish(verdict);
  state_->add_blind_spots(verdict);
  conclude(verdict);
  const std::lock_guard lock(state_->mutex);
  for (const std::string& doubt : verdict.doubts) {
    if (verdict.passed() && state_->logged_doubts.insert(doubt).second) log::warning("{}", doubt);
  }
  return verdict;
}

Verdict Gate::screen(const Runner& candidate, size_t count) const {
  int64_t sample_bytes = 1;
  for (const Port& input : state_->model.inputs) sample_bytes += input.bytes();
  const Checks checks = state_->checks(true);
  Verdict verdict;
  for (const size_t position :
       state_->samples.choose(std::max<size_t>(1, std::min<size_t>(count, kScreenBytes / sample_bytes)))) {
    std::unique_lock lock(state_->mutex);
    std::vector<Tensor>& inputs = state_->screen_inputs[position];
    if (inputs.empty()) inputs = state_->samples.inputs(position);
    lock.unlock();
    if (!state_->compare(position, inputs, candidate(inputs), checks, verdict)) return verdict;
  }
  for (const auto& check : checks) check->finish(verdict);
  conclude(verdict);
  return verdict;
}

std::string Gate::description() const {
  Verdict empty;
  for (const auto& check : state_->checks(false)) check->finish(empty);
  std::vector<std::string> kinds;
  std::string text;
  for (const Measure& measure : empty.measures) {
    if (std::ranges::count(kinds, measure.kind) > 0) continue;
    kinds.push_back(measure.kind);
    text += (text.empty() ? "" : ", ") + measure.kind;
  }
  return fmt::format("{}, on {} of {}", text, state_->samples.size(), state_->samples.description());
}

}  // namespace pn::accuracy
