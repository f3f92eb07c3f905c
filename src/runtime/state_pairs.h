// Which outputs feed inputs of the next call: a cache of keys and values, or a recurrent layer's state.
#pragma once

#include "flow/program.h"
#include "runtime/engine.h"

namespace pn::engine {

using flow::StatePair;

/// The section of an engine that holds `--state`, if that was given.
inline constexpr const char* kStateSection = "state";

/// `wanted` is "INPUT:OUTPUT,...", in which a `*` stands for the same text on both sides; or "none"; or empty, for the
/// usual names. Throws Error for a pair that names nothing or cannot be one.
std::vector<StatePair> state_pairs(const std::vector<Port>& inputs, const std::vector<Port>& outputs,
                                   std::string_view wanted);
std::vector<StatePair> state_pairs(const Engine& engine);

/// The shapes of a first call. `shapes` has those of the inputs that are no state. A state follows them where it shares
/// a size with them, and is otherwise as small as can be. Throws Error for a cache that cannot start empty.
InputShapes with_first_state(const Signature& signature, const std::vector<StatePair>& pairs, InputShapes shapes);

}  // namespace pn::engine
