// --ray=ADDRESS, as a pool of workers.
#pragma once

#include "cli/flags.h"
#include "tune/pool.h"

namespace pn::cli {

/// Each worker runs the command `worker`, on its node's copy of the files that it names.
std::unique_ptr<tune::Pool> cluster_pool(const Arguments& arguments, const Arguments& worker);

}  // namespace pn::cli
