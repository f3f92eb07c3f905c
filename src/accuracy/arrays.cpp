#include "accuracy/arrays.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "accuracy/zip.h"
#include "base/inputs.h"
#include "base/log.h"
#include "vision/text.h"

namespace pn::accuracy {
namespace {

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

std::optional<DType> array_type(std::string_view code) {
  constexpr std::array<std::string_view, 13> kCodes{"f4", "f2", "?",  "f8", "i1", "i2", "i4",
                                                    "i8", "u1", "u2", "u4", "u8", "b1"};  // In DType's order.
  const auto* found = code.size() == 3 ? std::ranges::find(kCodes, code.substr(1)) : kCodes.end();
  if (found == kCodes.end()) return std::nullopt;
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

std::string_view npy_header(std::string_view file) {
  if (!file.starts_with("\x93NUMPY")) fail("it is not in NumPy's format");
  const size_t length_bytes = little_endian(file, 6, 1) == 1 ? 2 : 4;
  return part_of(file, 8 + length_bytes, little_endian(file, 8, length_bytes));
}

std::string_view type_code(std::string_view header) { return header_field(header, "'descr'", '\'', '\''); }

Tensor parse_npy(const Held& file) {
  const std::string_view header = npy_header(file.bytes);
  const std::string_view code = type_code(header);
  const std::optional<DType> known = array_type(code);
  if (!known) fail("its type '{}' is not a plain number; save it with astype(numpy.float32)", code);
  const DType type = *known;
  Shape shape;
  for (const std::string_view extent : vision::pieces(header_field(header, "'shape'", '(', ')'), ",L")) {
    shape.push_back(static_cast<int64_t>(std::clamp(vision::to_number(extent).value_or(-1), -1.0, 1e15)));
  }
  const int64_t size = size_of(type);
  const std::string_view data = part_of(file.bytes, header.end() - file.bytes.begin(), element_count(shape) * size);

  const bool in_place = code[0] != '>' && reinterpret_cast<uintptr_t>(data.data()) % size == 0;
  auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(data.data()));
  Tensor values = in_place ? Tensor(type, shape, {file.owner, start}) : Tensor::from_bytes(type, shape, data);
  for (int64_t i = 0; code[0] == '>' && i < values.count(); ++i) {
    std::reverse(values.data() + i * size, values.data() + (i + 1) * size);
  }
  const bool column_major = header_field(header, "'fortran_order'", ':', ',').ends_with("True");
  return column_major ? from_column_major(values) : values;
}

std::vector<NamedArray> read_npz(const fs::path& path) {
  std::vector<NamedArray> arrays;
  for (const auto& [name, member] : read_zip(path)) {
    if (!name.ends_with(".npy") || !array_type(type_code(npy_header(member.bytes)))) {
      log::verbose("'{}' in {} holds no plain numbers, and is ignored.", name, path.string());
      continue;
    }
    arrays.push_back({name.substr(0, name.size() - 4), parse_npy(member)});
  }
  return arrays;
}

}  // namespace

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

std::vector<NamedArray> read_arrays(const fs::path& path) {
  try {
    protect_input(path);
    const Held file = map_file(path);
    if (file.bytes.starts_with("PK")) return read_npz(path);
    return {{"", parse_npy(file)}};
  } catch (const Error& error) {
    fail("Cannot read {}: {}.", path.string(), error.what());
  }
}

Tensor converted_exactly(const Tensor& values, const Port& port, std::string_view source) {
  Tensor result = values.converted(port.type);
  for (int64_t i = 0; values.type() != port.type && i < values.count(); ++i) {
    const double given = values.real(i);
    if (is_float(port.type) ? std::isfinite(given) && !std::isfinite(result.real(i)) : given != result.real(i)) {
      fail(
          "{} holds {}, which does not fit the input '{}' of type {}. Scale or convert the values as the model "
          "expects.",
          source, given, port.name, name_of(port.type));
    }
  }
  return result;
}

}  // namespace pn::accuracy
