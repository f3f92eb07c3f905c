// Whole-file reads, and writes that land whole or not at all.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace pn {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path);

enum class Durability { Synced, Cached };  // A cache entry need not survive a power cut.

/// Writes a temporary file beside `path` and renames it. A device or pipe is written in place.
void write_file(const fs::path& path, std::string_view content, Durability durability = Durability::Synced);
/// The same, for content that lies in several pieces.
void write_file(const fs::path& path, std::span<const std::string_view> pieces,
                Durability durability = Durability::Synced);

/// Throws now if write_file(path) would fail for want of a folder or a permission. Leaves `path` untouched.
void check_writable(const fs::path& path);

/// $PACENOTE_CACHE, else $XDG_CACHE_HOME/pacenote, else ~/.cache/pacenote. May not exist yet.
fs::path cache_folder();

}  // namespace pn
