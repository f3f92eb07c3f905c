// What the host does in a run: routines of steps, over slots that each point at one tensor.
#pragma once

#include "flow/formula.h"

namespace pn::flow {

using SlotId = int32_t;
using RoutineId = int32_t;

/// The script's inputs are its first slots.
struct Slot {
  DType type = DType::F32;
  std::optional<Tensor> constant;
  int32_t output = kNone;  // The output that it is bound to become, so that a block can write it there.
  PN_FIELDS(type, constant, output)
};

/// The bounds of a size that a step sets. A fixed one has no index.
struct Defined {
  int32_t index = kNone;
  int64_t low = 0, high = 0;
  PN_FIELDS(index, low, high)
};

namespace step {

struct Run {
  int32_t block = 0;
  std::vector<SlotId> inputs, outputs;
  Sizes input_bytes, output_bytes;
  std::vector<int32_t> symbols;   // Those that it is given.
  std::vector<int32_t> measured;  // Those that it finds.
  PN_FIELDS(block, inputs, outputs, input_bytes, output_bytes, symbols, measured)
};

/// The formula's sources are slots.
struct Compute {
  Formula formula;
  SlotId result = kNone;
  PN_FIELDS(formula, result)
};

struct Measure {
  std::string node;
  SlotId value = kNone;
  Defined symbol;
  Size limit;
  PN_FIELDS(node, value, symbol, limit)
};

struct Check {
  std::string place;  // Such as "the then branch of 'If_0'".
  Condition condition;
  PN_FIELDS(place, condition)
};

/// Sets all at once.
struct Define {
  std::string node;
  std::vector<Defined> symbols;
  Sizes values;
  PN_FIELDS(node, symbols, values)
};

/// Points each slot of `to` at what its partner holds.
struct Pass {
  std::vector<SlotId> from, to;
  PN_FIELDS(from, to)
};

struct Branch {
  SlotId condition = kNone;
  RoutineId then = kNone, otherwise = kNone;
  PN_FIELDS(condition, then, otherwise)
};

struct Repeat {
  std::string node;
  SlotId trips = kNone, starts = kNone;
  RoutineId body = kNone;
  SlotId trip = kNone, goes_on = kNone;
  /// After each trip, `carried` takes what `next` holds, and `carried_sizes` follows.
  std::vector<SlotId> carried, next;
  Define carried_sizes;
  /// Each trip's `parts` are appended to `wholes`. The first trip sets `part_sizes`, and the others must agree.
  std::vector<SlotId> parts, wholes;
  Define part_sizes;
  std::vector<Defined> counts;  // Set to the number of trips.
  Sizes expected_counts;
  PN_FIELDS(node, trips, starts, body, trip, goes_on, carried, next, carried_sizes, parts, wholes, part_sizes, counts,
            expected_counts)
};

}  // namespace step

/// Stored by position: add new steps at the end.
using Step = std::variant<step::Run, step::Compute, step::Measure, step::Check, step::Define, step::Pass, step::Branch,
                          step::Repeat>;

struct Script {
  std::vector<SizedPort> inputs, outputs;
  std::vector<int64_t> typical;  // By symbol.
  std::vector<int32_t> given;    // The symbols that no step sets.
  std::vector<Slot> slots;
  /// A run is the first. Each names only later ones.
  std::vector<std::vector<Step>> routines;
  std::vector<SlotId> results;
  PN_FIELDS(inputs, outputs, typical, given, slots, routines, results)

  /// Throws Error unless every step names things that exist.
  void validate(size_t blocks) const;
};

}  // namespace pn::flow
