// COCO's mean average precision for boxes of every size, as pycocotools computes it.
#pragma once

#include <map>

#include "vision/head.h"

namespace pn::accuracy {

struct LabelledBox {
  vision::Detection box;  // Its score means nothing.
  bool crowd = false;     // A region in which detections are neither right nor wrong.
};
using Truth = std::vector<LabelledBox>;

class MeanPrecision {
 public:
  struct Result {
    double map50 = 0;
    double map50_95 = 0;
    int64_t boxes = 0;  // In the truth. With none, the other two are 0.
  };

  /// One picture.
  void add(const Truth& truth, vision::Detections found);
  [[nodiscard]] Result result() const;

 private:
  /// One bit for each overlap threshold.
  struct Guess {
    float score = 0;
    uint16_t right = 0;
    uint16_t ignored = 0;
  };
  struct Class {
    int64_t boxes = 0;
    std::vector<Guess> guesses;

    void match(const Truth& truth, const vision::Detections& found);
    [[nodiscard]] double average_precision(int threshold) const;
  };

  std::map<int32_t, Class> classes_;
};

}  // namespace pn::accuracy
