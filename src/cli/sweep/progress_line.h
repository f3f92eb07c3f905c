// Shows a sweep's progress: one line redrawn in place on a terminal, and now and then a plain line anywhere else.
#pragma once

#include "tune/sweep.h"

namespace pn::cli {

class ProgressLine {
 public:
  /// `live` allows redrawing, which suits only a log that is otherwise quiet.
  explicit ProgressLine(bool live);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(const tune::Progress& progress);

 private:
  bool live_;
  double last_logged_ = 0;
  std::string_view last_stage_;
};

}  // namespace pn::cli
