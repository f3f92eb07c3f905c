// Reading the short texts that people write: settings, class names and labels.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace pn::vision {

/// Without a byte order mark. Throws Error unless the file is UTF-8.
std::string read_text(const fs::path& path);
/// A path from a file that may have been written on Windows.
fs::path typed_path(std::string_view text);

/// The pieces between any of `separators`, trimmed, without empty ones or a byte order mark.
std::vector<std::string_view> pieces(std::string_view text, std::string_view separators);
/// Nothing unless all of `text` is one finite number.
std::optional<double> to_number(std::string_view text);
std::string lower_case(std::string text);

}  // namespace pn::vision
