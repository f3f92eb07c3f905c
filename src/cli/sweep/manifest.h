// A fleet's manifest, expanded to one sweep for each model, shape and target.
#pragma once

#include <filesystem>

#include "cli/flags.h"

namespace pn::cli {

struct FleetEntry {
  std::string name;
  Arguments arguments;  // Of `pacenote tune`, with absolute paths.
};

struct Manifest {
  std::filesystem::path output;  // The folder for engines, caches and the summary.
  std::vector<FleetEntry> entries;
};

/// Reads --manifest. The other flags in `arguments` override every entry's. Throws Error for any mistake in it.
Manifest read_manifest(const Arguments& arguments);

}  // namespace pn::cli
