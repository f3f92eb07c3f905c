// Files for one test.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "base/error.h"
#include "base/files.h"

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

}  // namespace pn::test
