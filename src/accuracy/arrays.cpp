#include "accuracy/arrays.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>

#include "vision/text.h"

namespace pn::accuracy {
namespace {

constexpr uint64_t kZip64Marker = 0xFFFFFFFF;
constexpr uint64_t kMaxInflatedBytes = uint64_t{1} << 31;

/// Bytes, and what keeps them alive.
struct Held {
  std::string_view bytes;
  std::shared_ptr<std::byte> owner;
};

Held map_file(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("{}", std::strerror(errno));
  const off_t size = lseek(file, 0, SEEK_END);
  void* data = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  close(file);
  if (data == MAP_FAILED) fail("it is empty, or not a plain file");
  return {{static_cast<const char*>(data), static_cast<size_t>(size)},
          {static_cast<std::byte*>(data), [size](std::byte* start) { munmap(start, size); }}};
}

std::string_view part_of(std::string_view bytes, uint64_t at, uint64_t size) {
  if (at > bytes.size() || size > bytes.size() - at) fail("it is cut short");
  return bytes.substr(at, size);
}

uint64_t little_endian(std::string_view bytes, uint64_t at, size_t size) {
  uint64_t value = 0;
  std::memcpy(&value, part_of(bytes, at, size).data(), size);
  return value;
}

/// What stands between `open` and `close`, after `key`.
std::string_view header_field(std::string_view header, std::string_view key, char open, char close) {
  const size_t at = header.find(key);
  const size_t start = at == std::string_view::npos ? at : header.find(open, at + key.size());
  const size_t end = start == std::string_view::npos ? start : header.find(close, start + 1);
  if (end == std::string_view::npos) fail("its header lacks {}", key);
  return header.substr(start + 1, end - start - 1);
}

DType array_type(std::string_view code) {
  constexpr std::array<std::string_view, 13> kCodes{"f4", "f2", "?",  "f8", "i1", "i2", "i4",
                                                    "i8", "u1", "u2", "u4", "u8", "b1"};  // In DType's order.
  const auto* found = code.size() == 3 ? std::ranges::find(kCodes, code.substr(1)) : kCodes.end();
  if (found == kCodes.end()) fail("its type '{}' is not a plain number; save it with astype(numpy.float32)", code);
  return static_cast<DType>(found - kCodes.begin());
}

Tensor from_column_major(const Tensor& stored) {
  Tensor result(stored.type(), stored.shape());
  const Shape strides = dense_strides(stored.shape());
  const int64_t size = size_of(stored.type());
  for (int64_t i = 0; i < stored.count(); ++i) {
    int64_t target = 0;
    int64_t rest = i;
    for (size_t axis = 0; axis < strides.size(); rest /= stored.shape()[axis++]) {
      target += rest % stored.shape()[axis] * strides[axis];
    }
    std::memcpy(result.data() + target * size, stored.data() + i * size, size);
  }
  return result;
}

Tensor parse_npy(const Held& file) {
  if (!file.bytes.starts_with("\x93NUMPY")) fail("it is not in NumPy's format");
  const size_t length_bytes = little_endian(file.bytes, 6, 1) == 1 ? 2 : 4;
  const std::string_view header = part_of(file.bytes, 8 + length_bytes, little_endian(file.bytes, 8, length_bytes));
  const std::string_view code = header_field(header, "'descr'", '\'', '\'');
  const DType type = array_type(code);
  Shape shape;
  for (const std::string_view extent : vision::pieces(header_field(header, "'shape'", '(', ')'), ",L")) {
    shape.push_back(static_cast<int64_t>(std::clamp(vision::to_number(extent).value_or(-1), -1.0, 1e15)));
  }
  const int64_t size = size_of(type);
  const std::string_view data = part_of(file.bytes, 8 + length_bytes + header.size(), element_count(shape) * size);

  const bool in_place = code[0] != '>' && reinterpret_cast<uintptr_t>(data.data()) % size == 0;
  auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(data.data()));
  Tensor values = in_place ? Tensor(type, shape, {file.owner, start}) : Tensor::from_bytes(type, shape, data);
  for (int64_t i = 0; code[0] == '>' && i < values.count(); ++i) {
    std::reverse(values.data() + i * size, values.data() + (i + 1) * size);
  }
  const bool column_major = header_field(header, "'fortran_order'", ':', ',').ends_with("True");
  return column_major ? from_column_major(values) : values;
}

Held inflated(std::string_view packed, uint64_t size) {
  if (std::max<uint64_t>(size, packed.size()) > kMaxInflatedBytes) {
    fail("it holds a compressed array of more than 2 GiB; save it with numpy.savez, or as several files");
  }
  if (size > 1100 * packed.size()) fail("its compressed data is damaged");  // Deflate cannot do better than that.
  Tensor buffer(DType::U8, {static_cast<int64_t>(size)});
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data())),
                  .avail_in = static_cast<uInt>(packed.size()),
                  .next_out = reinterpret_cast<Bytef*>(buffer.data()),
                  .avail_out = static_cast<uInt>(size)};
  const bool whole = inflateInit2(&stream, -MAX_WBITS) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  if (!whole) fail("its compressed data is damaged");
  return {buffer.bytes(), buffer.storage()};
}

/// Reads the member that the central directory describes at `at`, and moves to the next entry.
NamedArray read_member(const Held& zip, uint64_t& at) {
  const auto field = [&](uint64_t offset, size_t size) { return little_endian(zip.bytes, at + offset, size); };
  std::string_view name = part_of(zip.bytes, at + 46, field(28, 2));
  std::array<uint64_t, 3> places{field(24, 4), field(20, 4), field(42, 4)};  // Size, packed size, local header.
  const uint64_t extras_end = 46 + name.size() + field(30, 2);
  for (uint64_t extra = 46 + name.size(); extra + 4 <= extras_end; extra += 4 + field(extra + 2, 2)) {
    uint64_t wide = extra + 4;
    for (uint64_t& place : places) {
      if (field(extra, 2) == 1 && place == kZip64Marker) place = field(std::exchange(wide, wide + 8), 8);
    }
  }
  const auto [size, packed_size, local] = places;
  const uint64_t start = local + 30 + little_endian(zip.bytes, local + 26, 2) + little_endian(zip.bytes, local + 28, 2);
  const std::string_view packed = part_of(zip.bytes, start, packed_size);
  const Held member = field(10, 2) == 0 ? Held{packed, zip.owner} : inflated(packed, size);
  if (crc32_z(0, reinterpret_cast<const Bytef*>(member.bytes.data()), member.bytes.size()) != field(16, 4)) {
    fail("the checksum of {} is wrong", name);
  }
  at += extras_end + field(32, 2);
  if (name.ends_with(".npy")) name.remove_suffix(4);
  return {std::string(name), parse_npy(member)};
}

std::vector<NamedArray> parse_npz(const Held& zip) {
  const size_t end = zip.bytes.rfind("PK\5\6");
  if (end == std::string_view::npos) fail("it is cut short");
  uint64_t at = little_endian(zip.bytes, end + 16, 4);
  if (at == kZip64Marker) at = little_endian(zip.bytes, little_endian(zip.bytes, end - 12, 8) + 48, 8);
  std::vector<NamedArray> arrays;
  while (part_of(zip.bytes, at, 4) == "PK\1\2") arrays.push_back(read_member(zip, at));
  return arrays;
}

}  // namespace

std::vector<NamedArray> read_arrays(const fs::path& path) {
  try {
    const Held file = map_file(path);
    if (file.bytes.starts_with("PK")) return parse_npz(file);
    return {{"", parse_npy(file)}};
  } catch (const Error& error) {
    fail("Cannot read {}: {}.", path.string(), error.what());
  }
}

}  // namespace pn::accuracy
