// Where a sweep's trials run: in processes of this program, here or on a Ray cluster.
#pragma once

#include "cli/flags.h"
#include "tune/pool.h"

namespace pn::cli {

/// Throws Error for a mistake in the flags that the workers would get.
std::unique_ptr<tune::Pool> worker_pool(const Arguments& arguments);

/// The knobs of --builder, or else our own. It reads no model.
KnobDatabase builder_knobs(const Arguments& arguments);

}  // namespace pn::cli
