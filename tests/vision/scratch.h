// Files for one test.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "vision/image.h"

#define EXPECT_REFUSAL(statement, words) \
  EXPECT_THAT([&] { (void)(statement); }, ::testing::ThrowsMessage<::pn::Error>(::testing::HasSubstr(words)))

namespace pn::test {

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = (fs::temp_directory_path() / "pacenote-XXXXXX").string();
    path = mkdtemp(pattern.data());
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code error;
    fs::remove_all(path, error);
  }

  /// Makes the folders above it.
  fs::path operator/(const std::string& name) const {
    fs::create_directories((path / name).parent_path());
    return path / name;
  }

  fs::path path;
};

inline vision::Image gradient_image(int width, int height, int blue = 0) {
  vision::Image image{width, height};
  for (int i = 0; i < width * height; ++i) {
    for (const int value : {i % width * 255 / width, i / width * 255 / height, blue}) image.pixels.push_back(value);
  }
  return image;
}

}  // namespace pn::test
