// The flags of the options that the program shares with the libraries (api/options.h).
#pragma once

#include "api/options.h"
#include "cli/flags.h"

namespace pn::cli {

/// The values of these groups' flags, or their fallbacks. Throws Error for a bad one.
api::Settings settings_of(const Arguments& arguments, std::initializer_list<std::string_view> titles);
/// Changes only what the command line gives.
void override_settings(const Arguments& arguments, api::Settings& settings);

}  // namespace pn::cli
