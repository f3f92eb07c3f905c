// The flags of a sweep, as the tuner's options.
#pragma once

#include "api/workers.h"
#include "cli/flags.h"
#include "tune/sweep.h"

namespace pn::cli {

/// Whether the flag steers the sweep itself, and so is kept from builders.
bool is_sweep_flag(std::string_view name);

/// Throws Error for a bad value, or for flags that exclude each other.
tune::SweepOptions sweep_options(const Arguments& arguments);

/// For --continue: the arguments of the sweep in the cache, overridden by these. It enters that sweep's folder.
Arguments resumed_arguments(const Arguments& arguments);

/// Passes each path in the flags that name files through `change`.
Arguments with_paths(Arguments arguments, const api::PathChange& change);
Arguments with_absolute_paths(const Arguments& arguments, const std::filesystem::path& base);

/// The program, the verb and each flag as one word.
std::vector<std::string> command_words(const Arguments& arguments);

}  // namespace pn::cli
