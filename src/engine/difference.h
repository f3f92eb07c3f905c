// Stores bytes as their difference from others that they mostly repeat.
#pragma once

#include <string>
#include <string_view>

namespace pn::engine {

std::string difference_from(std::string_view base, std::string_view bytes);
/// Throws Error if the difference is damaged.
std::string apply_difference(std::string_view base, std::string_view difference);

}  // namespace pn::engine
