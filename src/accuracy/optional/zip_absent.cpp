// Whoever has .npz files has Python, so without minizip its zipfile module unpacks them.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "accuracy/zip.h"
#include "base/error.h"

namespace pn::accuracy {
namespace {

constexpr const char* kUnpack = R"(
import shutil, sys, zipfile
sys.tracebacklimit = 0
with zipfile.ZipFile(sys.argv[1]) as archive, open(sys.argv[2] + "/names", "wb") as names:
    for number, name in enumerate(archive.namelist()):
        names.write(name.encode() + b"\0")
        with open(f"{sys.argv[2]}/{number}", "wb") as file:
            shutil.copyfileobj(archive.open(name), file)
)";

}  // namespace

std::vector<std::pair<std::string, Held>> read_zip(const fs::path& path) {
  std::string folder = fs::temp_directory_path() / "pacenote-XXXXXX";
  if (!::mkdtemp(folder.data())) fail("there is no folder to unpack it in; set TMPDIR to a writable one");
  const auto remove_folder = [](const std::string* made) {
    std::error_code ignored;
    fs::remove_all(*made, ignored);
  };
  const std::unique_ptr<std::string, decltype(remove_folder)> removal(&folder, remove_folder);
  const std::array<const char*, 7> words{"python3", "-ISc", kUnpack, path.c_str(), folder.c_str(), nullptr};
  pid_t child = 0;
  int status = 0;
  if (::posix_spawnp(&child, words[0], nullptr, nullptr, const_cast<char* const*>(words.data()), environ) != 0) {
    fail("Pacenote was built without libminizip-dev, and there is no python3 to unpack it");
  }
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) fail("it is damaged or cut short");
  const std::string names = read_file(folder + "/names");
  std::vector<std::pair<std::string, Held>> members;
  for (size_t at = 0; at < names.size(); at += members.back().first.size() + 1) {
    members.emplace_back(names.c_str() + at, map_file(fmt::format("{}/{}", folder, members.size())));
  }
  return members;
}

}  // namespace pn::accuracy
