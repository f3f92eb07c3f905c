#include "vision/image.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "vision/codecs.h"
#include "vision/text.h"

namespace pn::vision {
namespace {

void make_upright(Image& image, int orientation) {
  if (orientation == 1) return;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright;
  allocate(upright, transposed ? image.height : image.width, transposed ? image.width : image.height);
  uint8_t* target = upright.pixels.data();
  for (int64_t y = 0; y < upright.height; ++y) {
    for (int64_t x = 0; x < upright.width; ++x, target += 3) {
      int64_t column = transposed ? y : x;
      int64_t row = transposed ? x : y;
      if (from_right) column = image.width - 1 - column;
      if (from_bottom) row = image.height - 1 - row;
      std::memcpy(target, image.pixels.data() + (row * image.width + column) * 3, 3);
    }
  }
  image = std::move(upright);
}

}  // namespace

int exif_orientation(std::string_view tiff) {
  constexpr size_t kOrientationTag = 0x0112;
  const auto number = [&](size_t at, size_t size) {
    size_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (tiff.starts_with("MM") ? i : size - 1 - i)]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t entry = 0; entry < number(directory, 2); ++entry) {
    const size_t at = directory + 2 + 12 * entry;
    const size_t value = number(at + 8, 2);
    if (number(at, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

void allocate(Image& image, int64_t width, int64_t height) {
  if (width < 1 || height < 1) fail("it is {}x{}, and so holds no pixels", width, height);
  if (height > kMaxImagePixels / width) {
    fail("it is {}x{}, and the limit is {} million pixels", width, height, kMaxImagePixels / 1'000'000);
  }
  image.width = static_cast<int>(width);
  image.height = static_cast<int>(height);
  image.pixels.resize(width * height * 3);
}

void decode_image(std::string_view bytes, Image& image) {
  if (bytes.starts_with("\xFF\xD8")) return make_upright(image, decode_jpeg(bytes, image));
  if (bytes.starts_with("\x89PNG")) return make_upright(image, decode_png(bytes, image));
  if (bytes.starts_with("RIFF")) return make_upright(image, decode_webp(bytes, image));
  if (bytes.starts_with("II") || bytes.starts_with("MM")) return make_upright(image, decode_tiff(bytes, image));
  for (const char* signature : {"BM", "GIF8", "P5", "P6"}) {
    if (bytes.starts_with(signature)) return make_upright(image, decode_bitmap(bytes, image));
  }
  fail("it is {}", bytes.empty() ? "empty" : "not a JPEG, PNG, WebP, TIFF, BMP, GIF or binary PPM; convert it to one");
}

void read_image(const fs::path& path, Image& image) {
  const std::string bytes = read_file(path);
  try {
    decode_image(bytes, image);
  } catch (const Error& error) {
    fail("Cannot read the image {}: {}.", path.string(), error.what());
  }
}

Image read_image(const fs::path& path) {
  Image image;
  read_image(path, image);
  return image;
}

void write_image(const fs::path& path, const Image& image) {
  const bool png = lower_case(path.extension().string()) == ".png";
  write_file(path, png ? encode_png(image) : encode_jpeg(image), Durability::Cached);
}

}  // namespace pn::vision
