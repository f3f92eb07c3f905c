#include "onnx/file/model_file.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>

#include "base/files.h"
#include "base/inputs.h"
#include "onnx/file/protos.h"

namespace pn::importer {
namespace {

/// Mapped, so that a bad file of any size is refused after touching a few pages.
std::shared_ptr<const char> map_whole_file(const fs::path& path, size_t size) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  ::close(descriptor);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<const char*>(start), [start, size](const char*) { ::munmap(start, size); }};
}

/// Steps over the outermost fields without reading their contents.
void check_outline(std::string_view bytes, const std::string& subject) {
  constexpr uint32_t kNumber = 0;
  constexpr uint32_t kBytes = 2;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX)));
  bool has_graph = false;
  bool has_version = false;
  while (const uint32_t tag = stream.ReadTag()) {
    uint64_t value = 0;
    const uint32_t field = tag / 8;
    if ((tag % 8 != kNumber && tag % 8 != kBytes) || !stream.ReadVarint64(&value)) break;
    has_version |= field == onnx::ModelProto::kIrVersionFieldNumber && tag % 8 == kNumber;
    if (tag % 8 == kNumber) continue;
    has_graph |= field == onnx::ModelProto::kGraphFieldNumber;
    if (has_version && value > bytes.size() - stream.CurrentPosition()) {
      fail("{} is truncated: it ends after {} bytes, {} too soon. Copy or download it again.", subject, bytes.size(),
           value - (bytes.size() - stream.CurrentPosition()));
    }
    if (value > INT_MAX || !stream.Skip(static_cast<int>(value))) break;
  }
  if (!has_graph) fail("{} is not an ONNX model: it holds no graph. Give a file exported as ONNX.", subject);
  if (bytes.size() > INT_MAX) {
    fail("{} is over 2 GB, which ONNX allows only with external data. Save it with save_as_external_data=True.",
         subject);
  }
}

ModelFile decode_model(std::string_view bytes, const fs::path& folder, const std::string& subject) {
  if (const std::string_view other = identify_other_file(bytes); !other.empty()) fail("{} {}", subject, other);
  check_outline(bytes, subject);
  onnx::ModelProto proto;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(10 *
                           kMaxNesting);  // A subgraph is three messages deep. Our own check has the better message.
  if (!proto.ParseFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) {
    fail("{} is damaged or truncated: it does not parse as ONNX. Copy or export it again.", subject);
  }
  ExternalData external(folder);
  ModelFile file{.definition = convert_model(proto, external)};
  for (const auto& entry : proto.metadata_props()) file.metadata[entry.key()] = entry.value();
  Hasher hasher;
  external.read(hasher.add(bytes));
  file.hash = hasher.finish();
  return file;
}

}  // namespace

ModelFile read_model_file(const fs::path& path) {
  protect_input(path);
  const std::string subject = fmt::format("The file '{}'", path.string());
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::error_code not_regular;
  const size_t size = fs::file_size(path, not_regular);
  if (const auto mapped = not_regular ? nullptr : map_whole_file(path, size)) {
    return decode_model({mapped.get(), size}, folder, subject);
  }
  if (fs::is_character_file(path, not_regular)) fail("{} is a device, not an ONNX model. Check the path.", subject);
  return decode_model(read_file(path), folder, subject);
}

ModelFile parse_model_file(std::string_view bytes, const fs::path& folder) {
  return decode_model(bytes, folder, "The model");
}

}  // namespace pn::importer
