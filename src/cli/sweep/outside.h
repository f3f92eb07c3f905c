// --builder=PROGRAM, as a worker.
#pragma once

#include "cli/flags.h"
#include "tune/pool.h"

namespace pn::cli {

/// The program gets every flag that is not the sweep's own, in order and as it was written.
std::unique_ptr<tune::Worker> outside_worker(const Arguments& arguments);

}  // namespace pn::cli
