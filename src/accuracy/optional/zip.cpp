#include "accuracy/zip.h"

#include <unzip.h>

#include <array>

#include "graph/tensor.h"

namespace pn::accuracy {
namespace {

constexpr uint64_t kMaxInflatedBytes = uint64_t{1} << 31;
constexpr uint64_t kBestDeflation = 1100;

/// A stored member is checked piece by piece and used in place, so that a large one takes no memory.
Held read_member(unzFile zip, const unz_file_info64& member, const Held& archive) {
  const bool stored = member.compression_method == 0;
  const uint64_t size = member.uncompressed_size;
  if (!stored && size > kMaxInflatedBytes) {
    fail("it holds a compressed array of more than 2 GiB; save it with numpy.savez, or as several files");
  }
  if (size > kBestDeflation * archive.bytes.size() || unzOpenCurrentFile(zip) != UNZ_OK) fail("it is damaged");
  const uint64_t start = unzGetCurrentFileZStreamPos64(zip);
  constexpr uint64_t kPiece = 1 << 20;
  Tensor buffer(DType::U8, {static_cast<int64_t>(stored ? std::min(size, kPiece) : size)});
  for (uint64_t done = 0; done < size; done += kPiece) {
    const auto count = static_cast<int>(std::min(kPiece, size - done));
    if (unzReadCurrentFile(zip, buffer.data() + (stored ? 0 : done), count) != count) fail("it is damaged");
  }
  if (unzCloseCurrentFile(zip) != UNZ_OK) fail("a checksum in it is wrong");
  return stored ? Held{archive.bytes.substr(start, size), archive.owner} : Held{buffer.bytes(), buffer.storage()};
}

}  // namespace

std::vector<std::pair<std::string, Held>> read_zip(const fs::path& path) {
  const Held archive = map_file(path);
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen64(path.c_str()), &unzClose);
  if (!zip) fail("it is cut short");
  std::vector<std::pair<std::string, Held>> members;
  for (int status = unzGoToFirstFile(zip.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip.get())) {
    unz_file_info64 member{};
    std::array<char, 4096> name{};
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(zip.get(), &member, name.data(), name.size() - 1, nullptr, 0, nullptr, 0) != UNZ_OK) {
      fail("it is damaged");
    }
    members.emplace_back(name.data(), read_member(zip.get(), member, archive));
  }
  return members;
}

}  // namespace pn::accuracy
