// As with libjpeg, the error callback throws.
#include <png.h>

#include <cstring>

#include "base/error.h"
#include "vision/codecs.h"

namespace pn::vision {
namespace {

[[noreturn]] void throw_png_error(png_structp /*codec*/, const char* message) {
  fail("it is a damaged PNG ({})", message);
}

void take_png_bytes(png_structp codec, png_bytep target, size_t size) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(codec));
  if (size > rest.size()) png_error(codec, "it ends early");
  std::memcpy(target, rest.data(), size);
  rest.remove_prefix(size);
}

struct PngReader {
  png_structp codec = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_png_error, [](auto, auto) {});
  png_infop info = png_create_info_struct(codec);

  PngReader() = default;
  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&codec, &info, nullptr); }
};

}  // namespace

int decode_png(std::string_view bytes, Image& image) {
  const PngReader reader;
  png_structp codec = reader.codec;
  png_set_read_fn(codec, &bytes, take_png_bytes);
  png_read_info(codec, reader.info);
  allocate(image, png_get_image_width(codec, reader.info), png_get_image_height(codec, reader.info));

  // Alpha and gamma are ignored, as they are by the loaders that models are trained with.
  png_set_expand(codec);
  png_set_strip_16(codec);
  png_set_strip_alpha(codec);
  png_set_gray_to_rgb(codec);
  const int passes = png_set_interlace_handling(codec);
  png_read_update_info(codec, reader.info);
  PN_CHECK(png_get_rowbytes(codec, reader.info) == size_t{3} * image.width);
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < image.height; ++y) png_read_row(codec, image.pixels.data() + y * image.width * 3, nullptr);
  }

  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(codec, reader.info, &size, &exif) == 0) return 1;
  return exif_orientation({reinterpret_cast<const char*>(exif), size});
}

std::string encode_png(const Image& image) {
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = PNG_FORMAT_RGB,
                   .flags = PNG_IMAGE_FLAG_FAST};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&header, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0) {
    fail("The picture cannot be written as a PNG: {}.", header.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace pn::vision
