#include "base/mapped_file.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

namespace pn {
namespace {

class MappedFileTest : public testing::Test {
 protected:
  void SetUp() override { write_file(path, content); }
  void TearDown() override { fs::remove(path); }

  const fs::path path = fs::temp_directory_path() / ("pacenote-mapped-" + std::to_string(::getpid()));
  const std::string content = std::string(100'000, 'a') + "end";
};

TEST_F(MappedFileTest, OutlivesEveryChangeToItsFile) {
  const std::function<void()> changes[] = {
      [&] { std::fstream(path) << std::string(50'000, 'b'); },
      [&] { fs::resize_file(path, 10); },
      [&] { write_file(path, "another"); },
      [&] { fs::remove(path); },
  };
  for (const auto& change : changes) {
    write_file(path, content);
    const auto file = MappedFile::open(path);
    MappedFile::release_pages_of(file->bytes().substr(5'000, 70'000));
    change();
    MappedFile::release_pages_of(file->bytes().substr(5'000, 70'000));
    file->release_pages();
    EXPECT_TRUE(file->bytes() == content);
  }
}

TEST_F(MappedFileTest, HoldsInAForkedChild) {
  const auto file = MappedFile::open(path);
  const pid_t child = ::fork();
  if (child == 0) {
    fs::resize_file(path, 0);
    ::_exit(file->bytes() == content ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(file->bytes() == content);
}

}  // namespace
}  // namespace pn
