// Builds one engine, by one route.
#pragma once

#include "cli/flags.h"
#include "engine/builder.h"

namespace pn::cli {

struct Built {
  engine::CheckedEngine checked;
  accuracy::Samples samples;  // At the first profile's `opt` shapes.
  bool can_run = true;
};

/// Logs what it built, and saves it if it passed and --saveEngine is given.
Built build_engine(const Arguments& arguments, engine::BuildOptions options);

void log_verdict(const accuracy::Verdict& verdict);

}  // namespace pn::cli
