// Format 1 stores each further variant as its difference from the main one, whose weights it repeats.
#pragma once

#include <string>
#include <string_view>

namespace pn::engine::format1 {

/// `difference` is a zstd frame with `base` as its prefix. Throws Error if it is damaged.
std::string apply_difference(std::string_view base, std::string_view difference);

}  // namespace pn::engine::format1
