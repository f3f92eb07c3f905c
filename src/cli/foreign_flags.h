// What to tell the user about a flag that is not in the table.
#pragma once

#include <string_view>

namespace pn::cli {

/// Throws Error: why this flag of trtexec's has no meaning here, or else the nearest flag that exists.
[[noreturn]] void refuse_flag(std::string_view name);

}  // namespace pn::cli
