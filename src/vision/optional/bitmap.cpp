#include <stb_image.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "vision/codecs.h"
#include "vision/text.h"

namespace pn::vision {
namespace {

/// stb makes up black pixels where a file ends early, so its reads are watched.
struct BitmapSource {
  std::string_view rest;
  bool ended_early = false;

  static BitmapSource& of(void* handle) { return *static_cast<BitmapSource*>(handle); }
  static void skip(void* handle, int count) {
    of(handle).rest.remove_prefix(std::min<size_t>(count, of(handle).rest.size()));
  }
  static int read(void* handle, char* target, int size) {
    const auto count = static_cast<int>(of(handle).rest.copy(target, size));
    of(handle).ended_early |= count == 0;
    skip(handle, count);
    return count;
  }
  static int at_end(void* handle) { return of(handle).rest.empty() ? 1 : 0; }
};

/// stb ignores the level that a PPM or PGM calls white, and the byte order of its 16-bit levels.
void check_portable_map(std::string_view bytes, size_t levels) {
  const auto header = pieces(bytes.substr(0, bytes.size() - std::min(levels, bytes.size())), " \t\r\n");
  if (header.empty() || header.back() != "255")
    fail("it is a PPM or PGM that is cut short or not 8-bit; convert it to PNG");
}

}  // namespace

int decode_bitmap(std::string_view bytes, Image& image) {
  const auto refuse = [](const char* reason) { fail("it is damaged, or of an unsupported kind ({})", reason); };
  const stbi_io_callbacks callbacks{BitmapSource::read, BitmapSource::skip, BitmapSource::at_end};
  int width = 0;
  int height = 0;
  int channels = 0;
  BitmapSource source{bytes};
  if (stbi_info_from_callbacks(&callbacks, &source, &width, &height, &channels) == 0) refuse("its header is wrong");
  allocate(image, width, std::abs(int64_t{height}));  // A BMP stored from the top has a negative height.
  if (bytes.starts_with('P')) check_portable_map(bytes, image.pixels.size() / 3 * channels);
  source = {bytes};
  const std::unique_ptr<uint8_t, decltype(&stbi_image_free)> pixels(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, &channels, 3), &stbi_image_free);
  if (!pixels) refuse(stbi_failure_reason() ? stbi_failure_reason() : "unknown");
  if (source.ended_early || width != image.width || height != image.height) refuse("it ends early");
  std::memcpy(image.pixels.data(), pixels.get(), image.pixels.size());
  return 1;
}

}  // namespace pn::vision
