// Finding the files that a path stands for.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/log.h"
#include "vision/dataset.h"
#include "vision/image.h"
#include "vision/text.h"

namespace pn::vision {
namespace {

constexpr std::string_view kPictureExtensions =
    ".jpg .jpeg .jpe .jfif .mpo .png .bmp .dib .webp .tif .tiff .gif .ppm .pgm .pnm .pbm .pfm .heic .heif .avif .jxl "
    ".jp2 .j2k .tga .exr .hdr .psd .dng .cr2 .nef .arw .dcm";
constexpr std::string_view kCompanionExtensions = ".txt .json .xml .csv .yaml .yml .md .cache .db .ini .npy .npz";
constexpr size_t kStraysNamed = 20;

std::string extension_of(const fs::path& path) { return lower_case(path.extension().string()); }

/// Follows links, and enters each folder once. A broken link counts as a file, so that reading it names it.
void collect_files(const fs::path& folder, std::set<fs::path>& entered, std::vector<fs::path>& files) {
  std::error_code error;
  if (!entered.insert(fs::canonical(folder, error)).second) return;
  const fs::directory_iterator listing(folder, error);
  if (error && entered.size() == 1) fail("Cannot list {}: {}.", folder.string(), error.message());
  if (error) return log::warning("Cannot list {}: {}. It is skipped.", folder.string(), error.message());
  std::vector<fs::directory_entry> entries(begin(listing), end(listing));
  std::ranges::sort(entries);
  for (const fs::directory_entry& entry : entries) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.is_directory(error)) {
      collect_files(entry.path(), entered, files);
    } else if (!entry.is_other(error)) {
      files.push_back(entry.path());
    }
  }
}

/// The files below `path` that have one of `extensions`, and the others.
std::pair<std::vector<fs::path>, std::vector<fs::path>> sort_files(const fs::path& path,
                                                                   const std::vector<std::string_view>& extensions) {
  std::error_code error;
  if (!fs::exists(path, error)) fail("There is no file or folder '{}'.", path.string());
  if (!fs::is_directory(path, error)) return {{path}, {}};
  std::set<fs::path> entered;
  std::vector<fs::path> files;
  collect_files(path, entered, files);
  const auto others = std::stable_partition(files.begin(), files.end(), [&](const fs::path& file) {
    return std::ranges::count(extensions, extension_of(file)) > 0;
  });
  return {{files.begin(), others}, {others, files.end()}};
}

void name_strays(const fs::path& folder, const std::vector<fs::path>& files) {
  const std::vector<std::string_view> companions = pieces(kCompanionExtensions, " ");
  std::vector<std::string> names;
  for (const fs::path& file : files) {
    if (std::ranges::count(companions, extension_of(file)) == 0) names.push_back(file.lexically_relative(folder));
  }
  if (names.empty()) return;
  const size_t named = log::level() == log::Level::Verbose ? names.size() : std::min(names.size(), kStraysNamed);
  log::warning("In {}, these are not named like pictures or arrays, and are skipped: {}{}", folder.string(),
               fmt::join(names.begin(), names.begin() + static_cast<int64_t>(named), ", "),
               named < names.size() ? fmt::format(", and {} more, which --verbose lists", names.size() - named) : "");
}

/// One path a line, from the list's folder or else the working one.
std::vector<fs::path> listed_images(const fs::path& list) {
  const std::string text = read_text(list);
  std::vector<fs::path> images;
  for (const std::string_view line : pieces(text, "\r\n")) {
    if (line.starts_with('#')) continue;
    const fs::path named = typed_path(line);
    std::error_code error;
    const bool from_here = !fs::exists(list.parent_path() / named, error) && fs::exists(named, error);
    images.push_back((from_here ? named : list.parent_path() / named).lexically_normal());
  }
  return images;
}

std::vector<fs::path> images_at(const fs::path& path) {
  std::error_code error;
  if (extension_of(path) == ".txt" && fs::is_regular_file(path, error)) return listed_images(path);
  auto [images, others] = sort_files(path, picture_extensions());
  name_strays(path, others);
  return images;
}

}  // namespace

std::vector<std::string_view> picture_extensions() { return pieces(kPictureExtensions, " "); }

std::vector<fs::path> find_files(const fs::path& path, const std::vector<std::string_view>& extensions) {
  return sort_files(path, extensions).first;
}

std::vector<fs::path> find_images(const fs::path& path) {
  if (!is_dataset_file(path)) return images_at(path);
  std::vector<fs::path> images;
  for (const fs::path& place : dataset_places(path)) std::ranges::move(images_at(place), std::back_inserter(images));
  return images;
}

}  // namespace pn::vision
