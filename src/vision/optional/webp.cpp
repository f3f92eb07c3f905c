#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "base/error.h"
#include "vision/codecs.h"

namespace pn::vision {
namespace {

int webp_orientation(const WebPData& data) {
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), &WebPDemuxDelete);
  WebPChunkIterator found{};
  if (!chunks || WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &found) == 0) return 1;
  const std::string_view exif(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  return exif_orientation(exif.size() > 6 && exif.starts_with("Exif") ? exif.substr(6) : exif);
}

}  // namespace

int decode_webp(std::string_view bytes, Image& image) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  WebPBitstreamFeatures header{};
  if (WebPGetFeatures(data.bytes, data.size, &header) != VP8_STATUS_OK) fail("it is a damaged WebP");
  if (header.has_animation != 0) fail("it is an animated WebP; save its frames as pictures");
  allocate(image, header.width, header.height);
  if (!WebPDecodeRGBInto(data.bytes, data.size, image.pixels.data(), image.pixels.size(), 3 * image.width)) {
    fail("it is a damaged WebP");
  }
  return webp_orientation(data);
}

}  // namespace pn::vision
