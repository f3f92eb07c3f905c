// Pictures in host memory, and their files.
#pragma once

#include <cstdint>
#include <vector>

#include "base/files.h"

namespace pn::vision {

/// Borrowed pixels of three bytes each.
struct Frame {
  const uint8_t* pixels = nullptr;
  int width = 0;
  int height = 0;
  int64_t row_bytes = 0;
  bool bgr = false;
};

/// Upright RGB with no padding between rows.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;

  [[nodiscard]] Frame frame() const { return {pixels.data(), width, height, int64_t{3} * width}; }
};

/// A larger image is refused from its header, before any of it is decoded.
inline constexpr int64_t kMaxImagePixels = 100'000'000;

/// Decodes a picture of any colour type, whatever its file is called, and applies its EXIF orientation. Reuses
/// the memory of `image`. Throws Error, without a file name, if it is corrupt or too large.
void decode_image(std::string_view bytes, Image& image);
/// Errors name the file.
Image read_image(const fs::path& path);
void read_image(const fs::path& path, Image& image);
/// PNG if the name ends in .png, else JPEG.
void write_image(const fs::path& path, const Image& image);

// folders.cpp
std::vector<std::string_view> picture_extensions();
/// `path` if it is a file; else every file below it that has one of the lower-case `extensions` in any case, sorted.
/// Hidden files and folders are left out. Throws Error if `path` does not exist.
std::vector<fs::path> find_files(const fs::path& path, const std::vector<std::string_view>& extensions);
/// Includes the formats that decode_image refuses, so that users hear of them, and warns of files that are neither
/// pictures nor their usual companions. `path` may also be a data set's YAML file, or a .txt list of pictures.
std::vector<fs::path> find_images(const fs::path& path);

}  // namespace pn::vision
