// The file formats behind image.h.
#pragma once

#include "vision/image.h"

namespace pn::vision {

/// These leave the pixels as stored, and return the EXIF orientation, from 1 to 8.
int decode_jpeg(std::string_view bytes, Image& image);
int decode_png(std::string_view bytes, Image& image);
int decode_webp(std::string_view bytes, Image& image);
int decode_tiff(std::string_view bytes, Image& image);
/// BMP, GIF, PPM and PGM.
int decode_bitmap(std::string_view bytes, Image& image);
std::string encode_jpeg(const Image& image);
std::string encode_png(const Image& image);

/// From EXIF data that starts with its TIFF header. 1 if it says nothing.
int exif_orientation(std::string_view tiff);
/// Sizes `image`, or throws Error if it would be too large.
void allocate(Image& image, int64_t width, int64_t height);

}  // namespace pn::vision
