// What the program does with no verb: build or load an engine, check it, time it and report, as trtexec does.
#pragma once

#include "cli/flags.h"

namespace pn::cli {

int run_as_trtexec(const Arguments& arguments);

}  // namespace pn::cli
