#pragma once

#include "support/scratch.h"
#include "vision/image.h"

namespace pn::test {

inline vision::Image gradient_image(int width, int height, int blue = 0) {
  vision::Image image{width, height};
  for (int i = 0; i < width * height; ++i) {
    for (const int value : {i % width * 255 / width, i / width * 255 / height, blue}) image.pixels.push_back(value);
  }
  return image;
}

}  // namespace pn::test
