#include "accuracy/mean_precision.h"

#include <algorithm>

namespace pn::accuracy {
namespace {

constexpr int kOverlapThresholds = 10;  // 0.50 to 0.95.
constexpr int kRecallLevels = 101;
constexpr size_t kGuessesPerClass = 100;  // In one picture.

}  // namespace

void MeanPrecision::add(const Truth& truth, vision::Detections found) {
  std::map<int32_t, std::pair<Truth, vision::Detections>> by_class;
  for (const bool crowds : {false, true}) {
    for (const LabelledBox& labelled : truth) {
      if (labelled.crowd == crowds) by_class[labelled.box.label].first.push_back(labelled);
    }
  }
  std::ranges::stable_sort(found, std::greater(), &vision::Detection::score);
  for (const vision::Detection& detection : found) {
    vision::Detections& same = by_class[detection.label].second;
    if (same.size() < kGuessesPerClass) same.push_back(detection);
  }
  for (const auto& [label, boxes] : by_class) classes_[label].match(boxes.first, boxes.second);
}

/// Crowds come last in `truth`, and the best comes first in `found`.
void MeanPrecision::Class::match(const Truth& truth, const vision::Detections& found) {
  boxes += std::ranges::count(truth, false, &LabelledBox::crowd);
  std::vector<uint16_t> taken(truth.size());
  std::vector<double> overlaps(truth.size());
  for (const vision::Detection& detection : found) {
    for (size_t i = 0; i < truth.size(); ++i) {
      overlaps[i] = truth[i].crowd ? intersection(detection, truth[i].box) / std::max(detection.area(), 1e-12F)
                                   : overlap(detection, truth[i].box);
    }
    Guess guess{detection.score};
    for (int threshold = 0; threshold < kOverlapThresholds; ++threshold) {
      const auto bit = static_cast<uint16_t>(1 << threshold);
      double needed = 0.5 + 0.05 * threshold - 1e-7;
      int64_t best = -1;
      for (size_t i = 0; i < truth.size(); ++i) {
        if (truth[i].crowd && best >= 0) break;
        if ((taken[i] & bit) != 0 || overlaps[i] < needed) continue;
        needed = overlaps[i];
        best = static_cast<int64_t>(i);
      }
      if (best < 0) continue;
      (truth[best].crowd ? guess.ignored : guess.right) |= bit;
      if (!truth[best].crowd) taken[best] |= bit;
    }
    guesses.push_back(guess);
  }
}

/// The guesses are sorted, best first.
double MeanPrecision::Class::average_precision(int threshold) const {
  std::vector<double> precisions;  // At each right guess.
  double counted = 0;
  for (const Guess& guess : guesses) {
    if ((guess.ignored >> threshold & 1) != 0) continue;
    ++counted;
    if ((guess.right >> threshold & 1) != 0) precisions.push_back(static_cast<double>(precisions.size() + 1) / counted);
  }
  for (size_t i = precisions.size(); i-- > 1;) precisions[i - 1] = std::max(precisions[i - 1], precisions[i]);
  double sum = 0;
  size_t at = 0;
  for (int level = 0; level < kRecallLevels; ++level) {
    while (static_cast<double>(at + 1) / static_cast<double>(boxes) < level * 0.01) ++at;
    if (at < precisions.size()) sum += precisions[at];
  }
  return sum / kRecallLevels;
}

MeanPrecision::Result MeanPrecision::result() const {
  Result result;
  double labelled_classes = 0;
  for (const auto& entry : classes_) {
    if (entry.second.boxes == 0) continue;
    Class sorted = entry.second;
    std::ranges::stable_sort(sorted.guesses, std::greater(), &Guess::score);
    ++labelled_classes;
    result.boxes += sorted.boxes;
    result.map50 += sorted.average_precision(0);
    for (int threshold = 0; threshold < kOverlapThresholds; ++threshold) {
      result.map50_95 += sorted.average_precision(threshold);
    }
  }
  result.map50 /= std::max(labelled_classes, 1.0);
  result.map50_95 /= std::max(labelled_classes, 1.0) * kOverlapThresholds;
  return result;
}

}  // namespace pn::accuracy
