// Sessions that stand in front of another, which must outlive them.
#pragma once

#include "runtime/format1.h"

namespace pn::engine::format1 {

/// The start of the buffers of `whole`, whose ports are `inputs` and `outputs`, as a session for a smaller batch.
std::unique_ptr<Session> padded_session(Session& whole, const std::vector<Port>& inputs,
                                        const std::vector<Port>& outputs, const PaddedShapes& shapes);

/// A CPU's session in a GPU's engine. It refuses device memory.
std::unique_ptr<Session> host_only_session(Session& cpu);

}  // namespace pn::engine::format1
