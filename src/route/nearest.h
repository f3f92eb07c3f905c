// Suggestions for misspelt names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pn {

/// " Did you mean 'name'?" for the known name nearest to `typed`, or nothing if none is near.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace pn
