// A choice between two lowerings that is made at run time.
#pragma once

#include "onnx/lowering/val.h"

namespace pn::importer {

/// `condition` is one bool. Each lowering may be called several times, or in a region that is then dropped.
Vals choose(const Val& condition, const std::function<Vals()>& then, const std::function<Vals()>& otherwise);

/// A value has one rank, so where open sizes choose between ranks, as for PyTorch's squeeze(), choose() keeps one
/// branch and makes its test a condition. That is the typical sizes' branch or, after turn(), the other. The latest of
/// these objects on the thread says which, for a lowering that can be tried again if it fails.
class RankGuess {
 public:
  RankGuess();
  ~RankGuess();
  RankGuess(const RankGuess&) = delete;
  RankGuess& operator=(const RankGuess&) = delete;

  /// False if there is nothing else to try.
  bool turn() { return was_asked_ && !std::exchange(is_turned_, true); }
  static bool ask(bool typical);

 private:
  RankGuess* outer_;
  bool was_asked_ = false;
  bool is_turned_ = false;
};

}  // namespace pn::importer
