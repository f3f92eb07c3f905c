// libjpeg reports errors through a callback that must not return. Ours throws: the library has unwind tables, and
// holds nothing that jpeg_destroy does not free.
#include <cstdio>
#include <cstdlib>
#include <memory>
// These two need <cstdio> first.
#include <jerror.h>
#include <jpeglib.h>

#include "base/error.h"
#include "vision/codecs.h"

namespace pn::vision {
namespace {

constexpr int kMaxScans = 500;  // A progressive file with endless scans would take minutes.

[[noreturn]] void throw_jpeg_error(j_common_ptr codec) {
  char message[JMSG_LENGTH_MAX];
  codec->err->format_message(codec, message);
  fail("it is a damaged or unsupported JPEG ({})", message);
}

/// libjpeg only warns of missing data, and makes up grey pixels.
void refuse_lost_data(j_common_ptr codec, int level) {
  const int code = codec->err->msg_code;
  const bool lost = code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE;
  if (level < 0 && (lost || code == JWRN_MUST_RESYNC)) throw_jpeg_error(codec);
}

void limit_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMaxScans) {
    fail("it is a JPEG of more than {} scans", kMaxScans);
  }
}

template <class Codec>
struct JpegCodec : Codec {
  JpegCodec() : Codec{} {
    this->err = jpeg_std_error(&errors);
    errors.error_exit = throw_jpeg_error;
    errors.emit_message = refuse_lost_data;
  }
  JpegCodec(const JpegCodec&) = delete;
  ~JpegCodec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this))); }

  jpeg_error_mgr errors{};
};

int jpeg_orientation(const jpeg_decompress_struct& codec) {
  for (jpeg_saved_marker_ptr marker = codec.marker_list; marker; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.size() > 6 && data.starts_with("Exif")) return exif_orientation(data.substr(6));
  }
  return 1;
}

/// Adobe's programs store inks inverted, and mark their files.
void inks_to_rgb(const std::vector<uint8_t>& inks, bool inverted, uint8_t* rgb) {
  const int flip = inverted ? 0 : 255;
  for (size_t i = 0; i < inks.size(); i += 4) {
    for (size_t channel = 0; channel < 3; ++channel) {
      *rgb++ = static_cast<uint8_t>(((inks[i + channel] ^ flip) * (inks[i + 3] ^ flip) + 127) / 255);
    }
  }
}

}  // namespace

int decode_jpeg(std::string_view bytes, Image& image) {
  JpegCodec<jpeg_decompress_struct> codec;
  jpeg_create_decompress(&codec);
  jpeg_progress_mgr progress{.progress_monitor = limit_scans};
  codec.progress = &progress;
  jpeg_mem_src(&codec, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&codec, TRUE);
  allocate(image, codec.image_width, codec.image_height);

  const bool has_inks = codec.jpeg_color_space == JCS_CMYK || codec.jpeg_color_space == JCS_YCCK;
  codec.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&codec);
  std::vector<uint8_t> inks(has_inks ? size_t{4} * image.width : 0);
  for (int64_t y = 0; y < image.height; ++y) {
    uint8_t* const row = image.pixels.data() + y * image.width * 3;
    uint8_t* target = has_inks ? inks.data() : row;
    jpeg_read_scanlines(&codec, &target, 1);
    inks_to_rgb(inks, codec.saw_Adobe_marker != 0, row);
  }
  return jpeg_orientation(codec);
}

std::string encode_jpeg(const Image& image) {
  JpegCodec<jpeg_compress_struct> codec;
  jpeg_create_compress(&codec);
  uint8_t* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&codec, &buffer, &size);
  codec.image_width = image.width;
  codec.image_height = image.height;
  codec.input_components = 3;
  codec.in_color_space = JCS_RGB;
  jpeg_set_defaults(&codec);
  jpeg_set_quality(&codec, 92, TRUE);
  jpeg_start_compress(&codec, TRUE);
  for (int64_t y = 0; y < image.height; ++y) {
    auto* row = const_cast<uint8_t*>(image.pixels.data() + y * image.width * 3);
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(buffer, &std::free);
  return {reinterpret_cast<const char*>(buffer), size};
}

}  // namespace pn::vision
