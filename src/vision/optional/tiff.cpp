#include <tiffio.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "vision/codecs.h"

namespace pn::vision {
namespace {

struct TiffSource {
  std::string_view bytes;
  toff_t position = 0;
  std::array<char, 1024> problem{};

  static TiffSource& of(void* handle) { return *static_cast<TiffSource*>(handle); }
  static tmsize_t read(thandle_t handle, void* target, tmsize_t size) {
    TiffSource& self = of(handle);
    if (self.position > self.bytes.size()) return 0;
    const size_t count = self.bytes.copy(static_cast<char*>(target), size, self.position);
    self.position += count;
    return static_cast<tmsize_t>(count);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    TiffSource& self = of(handle);
    return self.position = offset + (from == SEEK_SET ? 0 : from == SEEK_CUR ? self.position : self.bytes.size());
  }
  static int note(TIFF* /*file*/, void* handle, const char* /*module*/, const char* format, va_list arguments) {
    std::vsnprintf(of(handle).problem.data(), of(handle).problem.size(), format, arguments);
    return 1;
  }

  std::unique_ptr<TIFF, decltype(&TIFFClose)> open() {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                   &TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note, this);
    return {TIFFClientOpenExt(
                "", "rm", this, read, read, seek, [](thandle_t) { return 0; },
                [](thandle_t handle) -> toff_t { return of(handle).bytes.size(); }, nullptr, nullptr, options.get()),
            &TIFFClose};
  }
  [[noreturn]] void refuse() const { fail("it is a damaged or unsupported TIFF ({})", problem.data()); }
};

/// libtiff multiplies the colours by alpha, unless it believes that this has been done.
void ignore_alpha(TIFF* file) {
  uint16_t count = 0;
  uint16_t* kinds = nullptr;
  if (TIFFGetField(file, TIFFTAG_EXTRASAMPLES, &count, &kinds) == 0) return;
  std::vector<uint16_t> multiplied(count, EXTRASAMPLE_ASSOCALPHA);
  TIFFSetField(file, TIFFTAG_EXTRASAMPLES, count, multiplied.data());
}

}  // namespace

int decode_tiff(std::string_view bytes, Image& image) {
  TiffSource source{bytes};
  const auto file = source.open();
  if (!file || TIFFRGBAImageOK(file.get(), source.problem.data()) == 0) source.refuse();
  uint32_t width = 0;
  uint32_t height = 0;
  uint16_t orientation = 1;
  uint16_t format = SAMPLEFORMAT_UINT;
  TIFFGetField(file.get(), TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(file.get(), TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(file.get(), TIFFTAG_ORIENTATION, &orientation);
  TIFFGetField(file.get(), TIFFTAG_SAMPLEFORMAT, &format);
  if (format == SAMPLEFORMAT_INT)
    fail("it is a TIFF of signed numbers, which have no set brightness; save it as 8-bit");
  allocate(image, width, height);
  ignore_alpha(file.get());
  std::vector<uint32_t> raster(image.pixels.size() / 3);
  if (TIFFReadRGBAImageOriented(file.get(), width, height, raster.data(), orientation, 1) == 0) source.refuse();
  uint8_t* target = image.pixels.data();
  for (const uint32_t pixel : raster) {
    for (const uint32_t level : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) *target++ = level;
  }
  return orientation;
}

}  // namespace pn::vision
