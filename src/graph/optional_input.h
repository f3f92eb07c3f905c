// An input that the caller may leave out.
#pragma once

#include "graph/tensor.h"

namespace pn {

struct OptionalInput {
  enum class Kind : uint8_t {
    Value,
    Presence,        // Whether the caller gave the one before it.
    Seed,            // Of random operators. Left out, it is new in each call.
    RepeatableSeed,  // The same, but each context draws the same series.
  };

  std::string name;
  Kind kind = Kind::Value;
  Tensor fallback;  // Its shape is the only one that the input takes.
  PN_FIELDS(name, kind, fallback)
};

}  // namespace pn
