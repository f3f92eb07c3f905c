// `pacenote inspect MODEL`: what a model needs, before anything is built.
#pragma once

#include <filesystem>

namespace pn::cli {

/// By its name, or by its first byte.
bool looks_like_model(const std::filesystem::path& path);

void inspect_model(const std::filesystem::path& path);

/// One line of a summary. `text` may come from a model, so line ends and terminal controls become spaces.
void print_field(std::string_view label, const std::string& text);
std::string printable(std::string text);

}  // namespace pn::cli
