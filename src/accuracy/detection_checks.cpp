// Checks for detectors. Near-tied rows swap places under any rounding, so detections are matched before their boxes,
// scores and classes are compared, each on its own.
#include <algorithm>
#include <cmath>

#include "accuracy/checks.h"
#include "vision/text.h"

namespace pn::accuracy {
namespace {

using vision::Detection;
using vision::Detections;
using vision::Head;

// The limits. Every mean is weighted by score.
constexpr double kMaxBoxShift = 0.75;      // The mean move of a box's furthest edge, in the input's pixels.
constexpr double kMaxScoreError = 0.045;   // The mean change of a score, as a share of the mean score.
constexpr double kMaxScoreScale = 0.05;    // The change of the scores' sum.
constexpr double kMaxWrongClasses = 0.01;  // These two are shares of the detections.
constexpr double kMaxUnmatched = 0.01;
constexpr double kMaxExtrasError = 0.03;
constexpr double kMaxExtraFieldError = 0.24;
// Of the rows that are no detections: the mean change of a score over the score, and of an edge over the box's size.
constexpr double kMaxFaintScoreError = 0.15;
constexpr double kMaxFaintBoxShift = 0.04;

constexpr float kConfident = 0.1F;   // Lower scores count only for the best few rows of a picture,
constexpr size_t kAlwaysJudged = 4;  // so that a picture with nothing in it still tests the engine.
constexpr int64_t kMostJudged = 300;
constexpr float kOutlierShift = 8;  // One box counts for no more pixels than this.
constexpr float kClearLead = 0.1F;  // Classes whose scores are closer may swap.

float edge_shift(const Detection& a, const Detection& b) {
  return std::max({std::abs(a.x1 - b.x1), std::abs(a.y1 - b.y1), std::abs(a.x2 - b.x2), std::abs(a.y2 - b.y2)});
}

/// A row that scores less than this may fairly drop out when `cut` is the least score that is output. Scores near 1
/// move as little as those near 0.
float clear_of(float cut) { return cut + std::max(0.15F * std::min(cut, 1 - cut), 0.004F * cut); }

/// One side of a comparison, for one batch entry.
struct Side {
  Side(const std::pair<Head, Tensor>& rows, int64_t entry) : head(rows.first), output(rows.second), slot(entry) {
    const bool sorted_rows = head.is_end_to_end();
    found = head.candidates(output, slot, 1e-30F, sorted_rows ? head.rows : kMostJudged, &positions);
    // Rows left empty mean that the model has a threshold of its own, which is commonly 0.25 or less.
    if (sorted_rows && !found.empty()) {
      cut = found.size() == head.rows ? found.back().score : std::min(found.back().score, 0.25F);
    }
  }
  [[nodiscard]] bool is_judged(size_t rank) const {
    if (rank >= found.size() || rank >= kMostJudged) return false;
    return (rank < kAlwaysJudged || found[rank].score >= kConfident) && found[rank].score > clear_of(cut);
  }

  Head head;
  Tensor output;
  int64_t slot;
  Detections found;
  std::vector<int64_t> positions;
  float cut = 0;
};

/// The nearest in place and score, and of the same class if there is one.
std::optional<size_t> take_partner(const Detection& one, const Detections& others, std::vector<bool>& taken) {
  std::optional<size_t> best;
  float least = INFINITY;
  for (size_t i = 0; i < others.size(); ++i) {
    const Detection& other = others[i];
    const float shift = edge_shift(one, other);
    if (taken[i] || (shift > kOutlierShift && overlap(one, other) < 0.5F)) continue;
    const float cost = std::min(shift, 50.0F) +
                       10 * std::abs(one.score - other.score) / std::max(one.score, other.score) +
                       (one.label == other.label ? 0.0F : 100.0F);
    if (cost < least) {
      least = cost;
      best = i;
    }
  }
  if (best) taken[*best] = true;
  return best;
}

class MatchingCheck final : public Check {
 public:
  MatchingCheck(const DetectionOutputs& outputs, std::optional<double> leeway)
      : outputs_(outputs), leeway_(leeway), extra_fields_(outputs.head.extras) {}

  void add(const Comparison& comparison) override {
    const auto actual = outputs_.rows(comparison.actual);
    const auto reference = outputs_.rows(comparison.reference);
    for (int64_t slot = 0; slot < reference.second.shape()[0]; ++slot) {
      const Side got(actual, slot);
      const Side wanted(reference, slot);
      has_confident_ |= !wanted.found.empty() && wanted.found.front().score >= kConfident;
      add_ranks(got, wanted);
      outputs_.head.is_end_to_end() ? match_rows(got, wanted) : pair_rows(got, wanted);
    }
  }

  void finish(Verdict& verdict) const override {
    // A few detections say little about the mean, so their limits are wider.
    const double count = weight_ * weight_ / std::max(weight_squares_, 1e-300);
    const double noise = 1 + 1.5 / std::sqrt(std::max(count, 1.0));
    const auto share = [](double part, double whole) { return part == 0 ? 0 : part / std::max(whole, 1e-30); };
    const double scale = share(std::abs(ranked_actual_ - ranked_reference_), ranked_reference_);
    const std::string& name = outputs_.name;
    const double scale_leeway = std::min(leeway_.value_or(2), 2.0);
    record(verdict, name + "/confidence", "change in the size of scores", scale, kMaxScoreScale * noise * scale_leeway);
    if (!has_confident_) {
      verdict.doubts.push_back(
          fmt::format("The FP32 model detects nothing in the samples with a score of {}, so '{}' is checked only on "
                      "faint rows. Give pictures of its objects with --data.",
                      kConfident, name));
    }
    if (!leeway_) return;
    const double wide = noise * *leeway_;
    const double shift = share(shift_, matched_);
    const double score_error = share(score_error_, weight_);
    record(verdict, name + "/boxes", "mean box shift in pixels", shift, kMaxBoxShift * wide);
    record(verdict, name + "/scores", "relative score error", score_error, kMaxScoreError * wide);
    record(verdict, name + "/classes", "share of wrong classes", share(wrong_class_, weight_), kMaxWrongClasses * wide);
    record(verdict, name + "/detections", "share lost or invented", share(weight_ - matched_, weight_),
           kMaxUnmatched * wide);
    if (outputs_.head.extras > 0) {
      record(verdict, name + "/extras", "relative error", std::sqrt(share(extras_error_, extras_signal_)),
             kMaxExtrasError * wide);
      double worst = 0;
      for (const auto& [error, signal] : extra_fields_)
        worst = std::max(worst, std::sqrt(share(error, std::max(signal, kFaintProbability))));
      record(verdict, name + "/extra", "relative error of the worst field", worst, kMaxExtraFieldError * wide);
    }
    mention(verdict, judged_ == 0 ? "no detection stands out from the rest, so only scores were compared"
                                  : fmt::format("{:.1f}% of {} detections matched, boxes within {:.2f} px and scores "
                                                "within {:.1f}% on average",
                                                100 * share(matched_, weight_), judged_, shift, 100 * score_error));
  }

 private:
  /// The k-th best score is steady however the rows swap.
  void add_ranks(const Side& got, const Side& wanted) {
    const auto score = [](const Side& side, size_t rank) {
      return rank < side.found.size() ? side.found[rank].score : 0;
    };
    for (size_t rank = 0; rank < kAlwaysJudged || std::max(score(got, rank), score(wanted, rank)) >= kConfident;
         ++rank) {
      ranked_actual_ += score(got, rank);
      ranked_reference_ += score(wanted, rank);
    }
  }

  /// Rows that belong to fixed anchors are their own partners.
  void pair_rows(const Side& got, const Side& wanted) {
    std::vector<int64_t> rows;
    for (const Side* side : {&wanted, &got}) {
      for (size_t rank = 0; side->is_judged(rank); ++rank) rows.push_back(side->positions[rank]);
    }
    std::ranges::sort(rows);
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    for (const int64_t row : rows) {
      const Detection reference = wanted.head.read(wanted.output, wanted.slot, row);
      Detection actual = got.head.read(got.output, got.slot, row);
      const float rival = wanted.head.read(wanted.output, wanted.slot, row, actual.label).score;
      if (reference.score - rival < kClearLead) actual.label = reference.label;
      add_pair(actual, reference);
      add_extras(got, row, wanted, row);
    }
  }

  void match_rows(const Side& got, const Side& wanted) {
    std::vector<bool> got_taken(got.found.size());
    std::vector<bool> wanted_taken(wanted.found.size());
    for (size_t rank = 0; wanted.is_judged(rank); ++rank) {
      wanted_taken[rank] = true;
      const std::optional<size_t> partner = take_partner(wanted.found[rank], got.found, got_taken);
      if (!partner) {
        add_weight(wanted.found[rank].score);
        continue;
      }
      add_pair(got.found[*partner], wanted.found[rank]);
      add_extras(got, got.positions[*partner], wanted, wanted.positions[rank]);
    }
    for (size_t rank = 0; got.is_judged(rank); ++rank) {
      if (got_taken[rank]) continue;
      const std::optional<size_t> partner = take_partner(got.found[rank], wanted.found, wanted_taken);
      partner ? add_pair(got.found[rank], wanted.found[*partner]) : add_weight(got.found[rank].score);
    }
  }

  void add_weight(double weight) {
    weight_ += weight;
    weight_squares_ += weight * weight;
    ++judged_;
  }

  void add_pair(const Detection& actual, const Detection& reference) {
    const double weight = std::max(actual.score, reference.score);
    add_weight(weight);
    matched_ += weight;
    shift_ += weight * std::min(kOutlierShift, edge_shift(actual, reference));
    score_error_ += std::abs(actual.score - reference.score);
    wrong_class_ += actual.label == reference.label ? 0 : weight;
  }

  void add_extras(const Side& got, int64_t got_row, const Side& wanted, int64_t wanted_row) {
    for (int64_t i = 0; i < wanted.head.extras; ++i) {
      const double reference = wanted.head.extra(wanted.output, wanted.slot, wanted_row, i);
      const double error = std::pow(got.head.extra(got.output, got.slot, got_row, i) - reference, 2);
      extra_fields_[i] = {extra_fields_[i].first + error, extra_fields_[i].second + reference * reference};
      extras_error_ += error;
      extras_signal_ += reference * reference;
    }
  }

  const DetectionOutputs& outputs_;
  std::optional<double> leeway_;
  int64_t judged_ = 0;
  double weight_ = 0, weight_squares_ = 0, matched_ = 0;
  double shift_ = 0, score_error_ = 0, wrong_class_ = 0;
  double ranked_actual_ = 0, ranked_reference_ = 0;
  double extras_error_ = 0, extras_signal_ = 0;
  std::vector<std::pair<double, double>> extra_fields_;  // The same two, for each.
  bool has_confident_ = false;
};

class BackgroundCheck final : public Check {
 public:
  BackgroundCheck(const DetectionOutputs& outputs, double leeway) : outputs_(outputs), leeway_(leeway) {}

  void add(const Comparison& comparison) override {
    const auto actual = outputs_.rows(comparison.actual);
    const auto reference = outputs_.rows(comparison.reference);
    for (int64_t slot = 0; slot < reference.second.shape()[0]; ++slot) {
      outputs_.head.is_end_to_end() ? match_rows({actual, slot}, {reference, slot})
                                    : pair_rows(actual, reference, slot);
    }
  }

  void finish(Verdict& verdict) const override {
    double score_error = 0;
    double shift = 0;
    for (const Stretch& stretch : stretches_) {
      score_error = std::max(score_error, stretch.score_error / std::max(stretch.rows, kEnoughRows));
      shift = std::max(shift, stretch.shift / std::max(stretch.rows, kEnoughRows));
    }
    record(verdict, outputs_.name + "/faint scores", "relative score error of faint rows", score_error,
           kMaxFaintScoreError * leeway_);
    record(verdict, outputs_.name + "/faint boxes", "relative box shift of faint rows", shift,
           kMaxFaintBoxShift * leeway_);
  }

 private:
  static constexpr int64_t kStretches = 21;  // The grids of strides 8, 16 and 32 then take 16, 4 and 1.
  static constexpr int64_t kRowsOfStretch = 37;
  static constexpr double kEnoughRows = 32;
  static constexpr float kLeastScore = 1e-4F;

  struct Stretch {
    double rows = 0, score_error = 0, shift = 0;

    void add(const Detection& actual, const Detection& reference) {
      if (!std::isfinite(reference.score + reference.area())) return;
      ++rows;
      score_error += std::abs(actual.score - reference.score) /
                     (std::max(std::abs(actual.score), std::abs(reference.score)) + kLeastScore);
      shift += std::min(1.0F, edge_shift(actual, reference) /
                                  std::max({reference.x2 - reference.x1, reference.y2 - reference.y1, kOutlierShift}));
    }
  };

  void pair_rows(const std::pair<Head, Tensor>& actual, const std::pair<Head, Tensor>& reference, int64_t slot) {
    const Head& head = reference.first;
    const int64_t count = std::min(head.rows, kStretches * kRowsOfStretch);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = i * head.rows / count;
      const Detection wanted = head.read(reference.second, slot, row);
      if (wanted.score < kConfident)
        stretches_[i * kStretches / count].add(head.read(actual.second, slot, row, wanted.label), wanted);
    }
  }

  void match_rows(const Side& got, const Side& wanted) {
    std::vector<bool> taken(got.found.size());
    for (const Detection& row : std::span(wanted.found).first(std::min<size_t>(wanted.found.size(), kMostJudged))) {
      if (row.score <= 2 * wanted.cut) break;
      const std::optional<size_t> partner = take_partner(row, got.found, taken);
      Detection lost = row;
      lost.score = 0;
      if (row.score < kConfident) stretches_[0].add(partner ? got.found[*partner] : lost, row);
    }
  }

  const DetectionOutputs& outputs_;
  double leeway_;
  std::array<Stretch, kStretches> stretches_{};
};

class MapCheck final : public Check {
 public:
  MapCheck(const DetectionOutputs& outputs, const MapBaseline& baseline, double limit)
      : outputs_(outputs), baseline_(baseline), limit_(limit) {}

  void add(const Comparison& comparison) override {
    const auto found = outputs_.decode(comparison.actual, baseline_.pictures[comparison.sample]);
    for (size_t slot = 0; slot < found.size(); ++slot)
      precision_.add(baseline_.truth[comparison.sample][slot], found[slot]);
  }
  void finish(Verdict& verdict) const override {
    const double map = precision_.result().map50_95;
    record(verdict, outputs_.name + "/mAP", "mAP50-95 drop", std::max(0.0, baseline_.map - map), limit_);
    mention(verdict, fmt::format("mAP50-95 {:.4f} against {:.4f} in FP32 ({})", map, baseline_.map, baseline_.source));
  }

 private:
  const DetectionOutputs& outputs_;
  const MapBaseline& baseline_;
  double limit_;
  MeanPrecision precision_;
};

/// DETR-like and torchvision models give boxes, scores and labels as three outputs, chosen by rank.
std::optional<DetectionOutputs> find_split_outputs(const vision::Interface& model, const std::vector<Tensor>& example) {
  const auto named = [&](std::string_view word, std::string_view other) {
    const auto found = std::ranges::find_if(model.outputs, [&](const Port& port) {
      const std::string name = vision::lower_case(port.name);
      return name.find(word) != std::string::npos || name.find(other) != std::string::npos;
    });
    return static_cast<size_t>(found - model.outputs.begin());
  };
  const std::vector<size_t> indices{named("box", "box"), named("score", "conf"), named("label", "class")};
  if (std::ranges::max(indices) >= example.size() || indices[1] == indices[2]) return std::nullopt;
  const Tensor& boxes = example[indices[0]];
  const int64_t count = example[indices[1]].count();
  if (boxes.shape().size() < 2 || boxes.shape().back() != 4 || boxes.count() != 4 * count) return std::nullopt;
  if (example[indices[2]].count() != count) return std::nullopt;
  return DetectionOutputs{{}, model.outputs[indices[0]].name, indices};
}

}  // namespace

std::optional<DetectionOutputs> DetectionOutputs::find(const vision::Interface& model,
                                                       const std::vector<Tensor>& example) {
  if (const std::optional<Head> head = vision::head_of(model))
    return DetectionOutputs{*head, model.outputs[0].name, {0}};
  const std::optional<vision::Preprocessing> input = vision::image_layout_of(model);
  if (!input || model.find(vision::kHeadKey) == "none") return std::nullopt;
  if (const Shape& shape = example.at(0).shape(); model.find("task") == "obb" && shape.size() == 3 && shape[2] == 7) {
    return DetectionOutputs{
        {.kind = vision::HeadKind::Rotated, .rows = shape[1], .extras = 1}, model.outputs[0].name, {0}};
  }
  std::optional<DetectionOutputs> split = find_split_outputs(model, example);
  if (split) split->head = {.width = input->width, .height = input->height};
  return split ? split : find_anchored_outputs(model, example, *input);
}

bool DetectionOutputs::differ_only_in_rows(const Shape& a, const Shape& b) const {
  if (!head.is_end_to_end() || a.size() != b.size()) return false;
  return a.size() < 3 || (a[0] == b[0] && a.back() == b.back());
}

std::pair<Head, Tensor> DetectionOutputs::rows(const std::vector<Tensor>& outputs) const {
  if (indices.size() == 2) return anchored_rows(head, outputs[indices[0]], outputs[indices[1]]);
  Head layout = head;
  const Tensor& first = outputs[indices[0]];
  if (indices.size() == 1) {
    if (head.is_end_to_end()) layout.rows = first.shape()[1];
    return {layout, first.converted(DType::F32)};
  }
  const int64_t batch = first.shape().size() > 2 ? first.shape()[0] : 1;
  layout.rows = first.shape()[first.shape().size() - 2];
  double largest = 0;
  for (int64_t i = 0; i < first.count(); ++i) largest = std::max(largest, first.real(i));
  const double to_pixels = largest < 4 ? head.width : 1;
  Tensor packed(DType::F32, {batch, layout.rows, 6});
  for (int64_t row = 0; row < std::min({batch * layout.rows, outputs[indices[1]].count(), outputs[indices[2]].count()});
       ++row) {
    for (int64_t k = 0; k < 4; ++k) packed.set_real(row * 6 + k, first.real(row * 4 + k) * to_pixels);
    packed.set_real(row * 6 + 4, outputs[indices[1]].real(row));
    packed.set_real(row * 6 + 5, outputs[indices[2]].real(row));
  }
  return {layout, packed};
}

std::vector<Detections> DetectionOutputs::decode(const std::vector<Tensor>& outputs,
                                                 const std::vector<Picture>& pictures) const {
  const auto [layout, output] = rows(outputs);
  std::vector<Detections> found(pictures.empty() ? output.shape()[0] : pictures.size());
  for (size_t slot = 0; slot < found.size(); ++slot) {
    found[slot] = layout.decode(output, static_cast<int64_t>(slot), {});
    if (!pictures.empty()) vision::restore(found[slot], pictures[slot].placement);
  }
  return found;
}

std::unique_ptr<Check> matching_check(const DetectionOutputs& outputs, std::optional<double> leeway) {
  return std::make_unique<MatchingCheck>(outputs, leeway);
}

std::unique_ptr<Check> background_check(const DetectionOutputs& outputs, double leeway) {
  return std::make_unique<BackgroundCheck>(outputs, leeway);
}

std::unique_ptr<Check> map_check(const DetectionOutputs& outputs, const MapBaseline& baseline, double limit) {
  return std::make_unique<MapCheck>(outputs, baseline, limit);
}

}  // namespace pn::accuracy
