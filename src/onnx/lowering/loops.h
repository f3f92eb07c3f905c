// Work that is repeated: unrolled where that is short, and else the body of a Loop.
#pragma once

#include "onnx/lowering/val.h"

namespace pn::importer {

struct Repetition {
  Val trips;      // One int64, or nothing for no limit.
  Val condition;  // One bool, or nothing if only the trips count.
  Vals carried;
  /// For each carried value: whether it is a sequence to which the body just appends one item.
  std::vector<bool> is_appended;
  /// Takes the trip's number and the carried values. Gives whether to go on, the carried values, and values to collect.
  std::function<Vals(const Val& trip, const Vals& carried)> body;
  /// What each collected value is like, for when there is no trip to show it.
  std::vector<TensorType> declared;
};

/// The last carried values, and then each collected one stacked on a new first axis.
Vals repeat(const Repetition& loop);

}  // namespace pn::importer
