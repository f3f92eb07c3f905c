#include "base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/inputs.h"

namespace pn {
namespace {

struct Descriptor {
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
  int number;
};

[[noreturn]] void fail_to_write(const fs::path& path, int code) {
  fail("Cannot write '{}': {}. Choose a file in a writable folder with free space.", path.string(), strerror(code));
}

fs::path temporary_beside(const fs::path& path) {
  static std::atomic<unsigned> counter;
  return path.parent_path() / fmt::format(".pacenote-{}-{}.tmp", ::getpid(), counter++);
}

bool write_fully(int descriptor, std::span<const std::string_view> pieces) {
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t written = ::write(descriptor, piece.data(), piece.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) piece.remove_prefix(written);
    }
  }
  return true;
}

/// Follows links, so that the rename replaces the file and not the link.
fs::path link_target(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::canonical(path, error);
  return error ? path : target;
}

}  // namespace

std::string read_file(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  std::error_code not_regular;
  if (const auto size = fs::file_size(path, not_regular); !not_regular && file.number >= 0) content.reserve(size);
  std::array<char, 1 << 16> block;
  while (file.number >= 0) {
    const ssize_t count = ::read(file.number, block.data(), block.size());
    if (count == 0) return content;
    if (count < 0 && errno != EINTR) break;
    if (count > 0) content.append(block.data(), count);
  }
  fail("Cannot read '{}': {}. Check the path.", path.string(), strerror(errno));
}

void write_file(const fs::path& path, std::string_view content, Durability durability) {
  write_file(path, std::span(&content, 1), durability);
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces, Durability durability) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) {
    const Descriptor device(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (device.number < 0 || !write_fully(device.number, pieces)) fail_to_write(path, errno);
    return;
  }
  refuse_if_input(path);
  const fs::path target = link_target(path);
  const fs::path temporary = temporary_beside(target);
  const Descriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.number >= 0 && write_fully(file.number, pieces) &&
      (durability == Durability::Cached || ::fsync(file.number) == 0) &&
      ::rename(temporary.c_str(), target.c_str()) == 0) {
    return;
  }
  const int code = errno;
  ::unlink(temporary.c_str());
  fail_to_write(path, code);
}

void check_writable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) return;
  if (fs::is_directory(path, ignored) || !path.has_filename()) fail_to_write(path, EISDIR);
  refuse_if_input(path);
  const fs::path temporary = temporary_beside(link_target(path));
  const Descriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (file.number < 0) fail_to_write(path, errno);
  ::unlink(temporary.c_str());
}

fs::path cache_folder() {
  const auto variable = [](const char* name) { return fs::path(std::getenv(name) ? std::getenv(name) : ""); };
  if (fs::path own = variable("PACENOTE_CACHE"); !own.empty()) return own;
  if (const fs::path shared = variable("XDG_CACHE_HOME"); !shared.empty()) return shared / "pacenote";
  if (const fs::path home = variable("HOME"); !home.empty()) return home / ".cache" / "pacenote";
  return fs::temp_directory_path() / fmt::format("pacenote-{}", ::getuid());
}

}  // namespace pn
